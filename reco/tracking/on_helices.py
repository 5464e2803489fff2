"""Propagate your own tracks, and fit vertices to them. The field is uniform, and there is no material.

Tracks are given as `run["tracks"]` has them: an Awkward array, or a dict or a DataFrame of columns.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from reco import kernels as rk
from reco.engine.errors import RecoError
from reco.engine.event import on_gpu
from reco.engine.places import Placement
from reco.engine.user_arrays import flat_numbers
from reco.tracking.field import Field
from reco.tracking.fit import Helices
from reco.tracking.given_helices import (
    CommonVertices,
    PropagatedTracks,
    Targets,
    VertexTracks,
    fit_common_vertices,
    propagate_helices,
)
from reco.tracking.propagation import FieldMap

PARAMETERS = ("pt", "eta", "phi", "q", "d0", "z0")


def _records(tracks: Any) -> Any:
    """As an Awkward array of records, or of lists of them."""
    import awkward as ak

    try:
        if isinstance(tracks, Mapping) or hasattr(tracks, "to_dict"):
            columns = {name: tracks[name] for name in (*PARAMETERS, "covariance", "ok") if name in tracks}
            on_host = {name: values.get() if on_gpu(values) else values for name, values in columns.items()}
            listed = {name: values.tolist() if hasattr(values, "to_dict") else values for name, values in on_host.items()}
            depth = ak.Array(listed["pt"]).ndim if "pt" in listed else 1
            records = ak.zip({name: ak.Array(values) for name, values in listed.items()}, depth_limit=depth)
        else:
            records = ak.to_backend(ak.Array(tracks), "cpu")
    except (TypeError, ValueError) as error:
        raise RecoError(f"tracks must be an Awkward array as run['tracks'] is, or columns of one length: {error}") from error
    if missing := [name for name in PARAMETERS if name not in records.fields]:
        raise RecoError(f"The tracks lack {', '.join(missing)}. They need {', '.join(PARAMETERS)}, as run['tracks'] has them.")
    return records


def _helices(tracks: Any, needs_errors: bool) -> dict[str, np.ndarray]:
    import awkward as ak

    helices = {name: np.zeros((len(tracks), *c.shape), c.dtype) for name, c in Helices.table_columns.items()}
    helices |= {name: flat_numbers(name, tracks[name]) for name in PARAMETERS}
    ok = flat_numbers("ok", tracks["ok"]) != 0 if "ok" in tracks.fields else np.ones(len(tracks), bool)
    for row in np.flatnonzero(ok & ((helices["pt"] <= 0) | (np.abs(helices["q"]) != 1) | (np.abs(helices["eta"]) > 20)))[:1]:
        raise RecoError(f"The track in row {row} needs pt above 0, |eta| up to 20, and q of 1 or -1.")
    if "covariance" in tracks.fields and len(tracks):
        matrices = tracks["covariance"]
        if matrices.ndim != 3 or not all(ak.all(ak.num(matrices, axis) == 5) for axis in (1, 2)):
            raise RecoError("covariance must hold a 5 x 5 matrix for each track: of d0, z0, phi, cot(theta) and q/pt.")
        helices["covariance"] = flat_numbers("covariance", ak.ravel(matrices)).reshape(-1, 5, 5)
    has_errors = (np.diagonal(helices["covariance"], axis1=1, axis2=2)[:, :2] > 0).all(axis=1)
    if needs_errors and (ok & ~has_errors).any():
        raise RecoError("A vertex fit needs each track's covariance, with variances of d0 and z0 above 0.")
    phi = np.where(np.abs(helices["phi"]) > np.pi, (helices["phi"] + np.pi) % (2 * np.pi) - np.pi, helices["phi"])
    return helices | {"ok": ok.astype(int), "q": helices["q"].astype(int), "phi": phi}


def _points(name: str, given: Any, count: int) -> np.ndarray:
    """From (x, y, z), or from anything with those three fields. Each is one number, or one for each row."""
    try:
        axes = list(given) if isinstance(given, tuple | list | np.ndarray) else [given[axis] for axis in "xyz"]
    except (TypeError, LookupError, ValueError):
        axes = []
    if len(axes) != 3:
        raise RecoError(f"{name} is (x, y, z) in mm, or has the fields x, y and z as a vertex does; not {given!r:.80}.")
    return np.stack([flat_numbers(f"{name}'s {axis}", values, count) for axis, values in zip("xyz", axes, strict=True)], axis=1)


def _result(kernel: rk.Kernel, tables: dict[type[rk.Table], Any], product: type[rk.Table], field: float, on: Placement) -> Any:
    tables = tables | {FieldMap: Field.checked(field).map(0)}
    chain = rk.Chain([rk.Processor("helices", [kernel])], inputs=list(tables), products=[product])
    return chain.start(rk.Event(tables), on).finish()[product]


def propagate(tracks: Any, *, field: float, point: Any = None, radius: Any = None, on: Placement = "auto") -> Any:
    """Each track where it passes closest to a point in x and y, or where it passes outwards through a cylinder.

    tracks: with pt, eta, phi, q, d0 and z0, and for errors a covariance, as `run["tracks"]` has them.
    field: Bz in tesla. It is taken to be uniform, and no material is crossed.
    point: (x, y, z) in mm, or a vertex. radius: in mm, around the z axis. Give one of the two, for all tracks or for each.
    The result has x, y, z, px, py, pz, phi, d, dz, length, covariance and ok.
    """
    if (point is None) == (radius is None):
        raise RecoError("Give either point=(x, y, z) or radius=, in mm.")
    records = _records(tracks)
    count = len(records)
    targets = {
        "point": np.zeros((count, 3)) if point is None else _points("point", point, count),
        "radius": flat_numbers("radius", 0.0 if radius is None else radius, count),
    }
    if radius is not None and (targets["radius"] <= 0).any():
        raise RecoError("radius must be above 0. For the closest approach to the z axis, give point=(0, 0, 0).")
    return _result(propagate_helices, {Helices: _helices(records, False), Targets: targets}, PropagatedTracks, field, on)


def fit_vertex(tracks: Any, *, field: float, start: Any = None, on: Placement = "auto") -> Any:
    """Fit one vertex to some tracks, or one to each list of tracks. All tracks count in full, also those that miss it.

    tracks: with pt, eta, phi, q, d0, z0 and covariance, as `run["tracks"]` has them.
    field: Bz in tesla. It is taken to be uniform, and no material is crossed.
    start: (x, y, z) in mm, near which to look. By default that is where the first two tracks meet.
    A vertex has x, y, z, covariance, chi2, ndf and ok, and its tracks' momenta there as track_px, track_py and track_pz.
    """
    import awkward as ak

    records = _records(tracks)
    is_one = records["pt"].ndim == 1
    counts = np.array([len(records)]) if is_one else flat_numbers("The lists of tracks", ak.num(records["pt"]))
    tables: dict[type[rk.Table], Any] = {
        Helices: _helices(records if is_one else ak.flatten(records), True),
        VertexTracks: {"count": counts, "start": np.cumsum(counts) - counts},
        Targets: {
            "point": np.zeros((len(counts), 3)) if start is None else _points("start", start, len(counts)),
            "radius": np.full(len(counts), -1.0 if start is None else 0.0),
        },
    }
    vertices = _result(fit_common_vertices, tables, CommonVertices, field, on)
    return vertices[0] if is_one else vertices
