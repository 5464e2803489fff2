"""Clustering, fitting and association on your own NumPy, CuPy or Awkward arrays. They run the chain's own kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from reco.engine.chain import Chain
from reco.engine.errors import RecoError
from reco.engine.event import Event, on_gpu, typed_columns
from reco.engine.places import Placement
from reco.engine.table import Table
from reco.pixels.clustering import CLUSTERING, CellClusters, Clusters
from reco.pixels.sorting import SORTING, Cells, Sensors
from reco.silicon.event import first_bad_cell
from reco.tracking.association import Owners, Qualities, TrackHits, TrackLists, TrackNumbers, association
from reco.tracking.field import Field
from reco.tracking.fit import REFIT, Tracks
from reco.tracking.hits import CandidateHits, Candidates, Hits
from reco.tracking.propagation import FieldMap, Tubes


class Clustered(NamedTuple):
    labels: Any  # each cell's cluster, in the order of the input
    clusters: Any


class Associated(NamedTuple):
    accepted: Any  # for each candidate, whether it became a track
    hits: Any  # for each candidate, the hits that it owns


def _host(values: Any) -> Any:
    """An Awkward array on the host. Checks and list offsets need the values there."""
    import awkward as ak

    try:
        array = ak.Array(
            values.get() if on_gpu(values) else values if isinstance(values, ak.Array | list) else np.atleast_1d(values)
        )
    except (TypeError, ValueError) as error:
        raise RecoError(f"A {type(values).__name__} cannot be read as an array of numbers.") from error
    return ak.to_backend(array, "cpu")


def _flat(name: str, values: Any, like: int | None = None) -> np.ndarray:
    """One number for each row; a single number stands for `like` equal ones."""
    import awkward as ak

    array = _host(values)
    if (
        array.ndim != 1
        or array.fields
        or ak.any(ak.is_none(array))
        or (plain := ak.to_numpy(ak.drop_none(array))).dtype.kind not in "biuf"
    ):
        raise RecoError(f"{name} must be a flat array of numbers, not {array.type}.")
    for row in np.flatnonzero(~np.isfinite(plain))[:1]:
        raise RecoError(f"{name} must be finite, but holds {plain[row]} in row {row}.")
    if like is not None and len(plain) != like and (len(plain) != 1 or not np.isscalar(values)):
        raise RecoError(f"{name} has {len(plain):,} values where {like:,} are needed.")
    return plain if like is None else np.broadcast_to(plain, like)


def _lists(name: str, values: Any) -> tuple[np.ndarray, np.ndarray]:
    """The items of a jagged or two-dimensional array, and how many each list has."""
    import awkward as ak

    array = _host(values)
    if len(array) == 0:
        return np.empty(0, int), np.empty(0, int)
    if array.ndim != 2 or ak.any(ak.is_none(array)):
        raise RecoError(f"{name} must hold one list for each track, not {array.type}.")
    return _flat(name, ak.flatten(array)), ak.to_numpy(ak.num(array))


def _like_input(values: np.ndarray, given: Any) -> Any:
    if on_gpu(given):
        import cupy

        return cupy.asarray(values)
    return values.copy()


def cluster(
    ch0: Any,
    ch1: Any,
    charge: Any = 1.0,
    module: Any = 0,
    *,
    time: Any = 0,
    reach: tuple[int, ...] = (1, 1),
    min_charge: float = 0.0,
    on: Placement = "auto",
) -> Clustered:
    """Join cells whose channels, from 0 to 65,535, differ by at most `reach`. Modules may be numbered in any way.

    time: each cell's frame, from 0 to 65,535. A third number in `reach` says by how much they may differ; by default 0.
    Of several cells at one address and time, the largest charge counts. Clusters below `min_charge` get the label -1.
    """
    rows = len(first := _flat("ch0", ch0))
    modules, module_rows = np.unique(_flat("module", module, rows), return_inverse=True)
    given = {"module": module_rows, "ch0": first, "ch1": _flat("ch1", ch1, rows), "charge": _flat("charge", charge, rows)}
    cells = typed_columns(Cells, given | {"time": _flat("time", time, rows)})
    channels = np.ones((len(modules), 2), int)
    np.maximum.at(channels, module_rows, np.stack([cells["ch0"], cells["ch1"]], axis=1).astype(int) + 1)
    if bad := first_bad_cell(cells, channels):
        raise RecoError("{}, row {}: {}.".format(*bad))
    if np.shape(reach) not in ((2,), (3,)):
        raise RecoError(f"reach is two or three whole numbers, such as (1, 1), not {reach!r}.")
    sensors = {"channels0": channels[:, 0], "channels1": channels[:, 1], "masked": np.zeros(len(modules), int)}
    settings = {
        f"clustering.{name}": value
        for name, value in zip(("min_charge", "reach0", "reach1", "reach_time"), (min_charge, *reach), strict=False)
    }
    chain = Chain([SORTING, CLUSTERING], inputs=[Cells, Sensors], products=[Clusters, CellClusters], settings=settings)
    run = chain.start(Event({Cells: cells, Sensors: sensors}), on).finish()
    clusters = run[Clusters]
    clusters["module"] = modules[run.columns(Clusters)["module"]]
    return Clustered(_like_input(run.columns(CellClusters)["cluster"], ch0), clusters)


def fit(
    x: Any,
    y: Any,
    z: Any,
    *,
    field: float,
    errors: Any = (0.01, 0.01),
    material: Any = 0.0,
    disk: Any = False,
    on: Placement = "auto",
) -> Any:
    """Fit a helix to each list of hits, given in mm and from the inside out. The result is as `run["tracks"]`.

    field: Bz in tesla.
    errors: across the radius, and along the layer: z in a barrel, r in a disk. In mm.
    material: radiation lengths at each hit, at right angles.
    disk: whether the hit lies on a plane across the beam, and not on a cylinder around it.
    Each of the last three may be one value, or lists like x.
    """
    flat_x, counts = _lists("x", x)

    def per_hit(name: str, values: Any) -> np.ndarray:
        if np.isscalar(values):
            return _flat(name, values, len(flat_x))
        flat, other_counts = _lists(name, values)
        if not np.array_equal(counts, other_counts):
            raise RecoError(f"The lists of {name} must be as long as those of x.")
        return flat

    if not (np.isscalar(errors) or (isinstance(errors, tuple | list) and len(errors) == 2)):
        raise RecoError("errors is one number, or a pair: across the radius, and along the layer.")
    pair: Any = (errors, errors) if np.isscalar(errors) else errors
    across, along = (per_hit("errors", values) for values in pair)
    hits = {"x": flat_x, "y": per_hit("y", y), "z": per_hit("z", z), "material": per_hit("material", material)}
    if (across <= 0).any() or (along <= 0).any() or (hits["material"] < 0).any():
        raise RecoError("errors must be positive, and material must not be negative.")
    phi, in_disk = np.arctan2(hits["y"], flat_x, dtype=float), per_hit("disk", disk).astype(bool)[:, None]
    radial, sideways = (np.stack([np.cos(a), np.sin(a), 0 * a], axis=1) for a in (phi, phi + np.pi / 2))
    u, v = sideways * across[:, None], np.where(in_disk, radial, [0, 0, 1]) * along[:, None]
    row, other = np.triu_indices(3)
    hits |= {"covariance": u[:, row] * u[:, other] + v[:, row] * v[:, other], "normal": np.where(in_disk, [0, 0, 1], radial)}
    hits |= {"field": np.full(len(phi), Field.checked(field).bz), "layer": np.arange(len(phi)), "support": 0 * phi}
    tables: dict[type[Table], Mapping[str, Any]] = {
        Hits: hits,
        TrackLists: {"count": counts, "start": np.cumsum(counts) - counts, "candidate": np.arange(len(counts))},
        TrackHits: {"hit": np.arange(len(phi))},
        FieldMap: Field.checked(field).map(0),
        Tubes: {"radius": [], "material": []},
    }
    return Chain([REFIT], inputs=list(tables), products=[Tracks]).start(Event(tables), on).finish()[Tracks]


def associate(
    hits: Any, quality: Any, *, min_hits: int = 3, max_lost_share: float = 0.5, rounds: int = 8, on: Placement = "auto"
) -> Associated:
    """Give each hit to at most one candidate: the one of higher quality and, of equals, the one listed first.

    hits: a list of hit identifiers for each candidate. quality: one number for each, compared as float32.
    A candidate gives up when it has fewer than `min_hits` left, or has lost more than `max_lost_share` of them.
    """
    import awkward as ak

    flat, counts = _lists("hits", hits)
    names, rows = np.unique(flat, return_inverse=True)
    owner, qualities = np.repeat(np.arange(len(counts)), counts), _flat("quality", quality, len(counts))
    _, firsts = np.unique(owner * len(names) + rows, return_index=True)
    for twice in np.setdiff1d(np.arange(len(flat)), firsts)[:1]:
        raise RecoError(f"The candidate in row {owner[twice]} lists the hit {flat[twice]} twice.")
    if (np.abs(qualities.astype(float)) > 1e37).any() or not (isinstance(rounds, int) and rounds > 0):
        raise RecoError("quality must lie within ±1e37, and rounds must be a positive whole number.")
    tables: dict[type[Table], Mapping[str, Any]] = {
        Candidates: {"first_hit": np.cumsum(counts) - counts, "n_hits": counts, "score": qualities, "q_over_pt": 0 * counts},
        CandidateHits: {"hit": rows, "layer": np.arange(len(rows))},
        Qualities: {"quality": qualities},
        Hits: {name: np.zeros((len(names), *declared.shape)) for name, declared in Hits.table_columns.items()},  # only counted
    }
    rules = {"min_layers": min_hits, "max_lost_share": max_lost_share, "min_quality": -1e38, "lost_hit_cost": 0}
    settings = {f"association.{name}": value for name, value in rules.items()}
    run = (
        Chain([association(rounds)], inputs=list(tables), products=[Owners], settings=settings).start(Event(tables), on).finish()
    )
    owned = run.columns(Owners)["candidate"][rows] == owner
    kept = ak.unflatten(flat[owned], np.bincount(owner[owned], minlength=len(counts)))
    return Associated(_like_input(run.columns(TrackNumbers)["count"] == 1, quality), kept)
