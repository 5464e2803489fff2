"""Where the channels of ACTS's modules lie. ACTS keeps that in its digitisation's configuration, which its output lacks.

Along each axis a module has a grid: a pitch, and the edge of channel 0. It need not span the module, and modules of one
size may have different grids. But a measurement lies at the charge-weighted middle of its cells, so

    local position = edge + pitch × middle, where the middle of channel 0 is 0.5.

The measurements propose grids, and each module takes the one that fits its own measurements and explains most others.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from reco.io.columns import numbered
from reco.io.input_table import InputTable
from reco.pixels.hits import UNIFORM_ERROR
from reco.silicon.detector import ID_COLUMNS, MOST_CHANNELS

TOLERANCE = 0.002  # mm; ACTS writes float32
MOST_GRIDS = 300  # that are tried in one volume
CENTRED_VOTES = 1.5  # what it counts that a grid is centred on its module, as nearly all are
FEWEST_VOTES = 2.5  # a line through any two measurements has two
AXES = (("u", "module_maxhu"), ("v", "module_hv"))


def _event_samples(modules: pd.MultiIndex, hits: InputTable, cells: InputTable | None, axis: int) -> pd.DataFrame:
    """A row for each measurement. Its first and last channel and their middle are NaN if it has no cells."""
    module = modules.get_indexer(pd.MultiIndex.from_arrays([hits[name] for name in ID_COLUMNS]))
    samples = pd.DataFrame({"module": module, "local": hits[f"local{axis}"], "error": hits[f"error_{'uv'[axis]}"]})
    samples[["low", "high", "middle"]] = np.nan
    if cells is not None:
        centre = pd.Series(cells[f"ch{axis}"] + 0.5)
        weight = pd.Series(cells["charge"]).clip(1e-9, 1e9)
        samples["low"] = centre.groupby(cells["hit"]).min()
        samples["high"] = centre.groupby(cells["hit"]).max()
        samples["middle"] = (centre * weight).groupby(cells["hit"]).sum() / weight.groupby(cells["hit"]).sum()
    return samples[module >= 0]  # an unknown module is its own event's fault


def _telling(samples: pd.DataFrame) -> pd.DataFrame:
    """Of each module, the measurements at both ends of its grid and the one with the largest error, whatever their order."""
    samples = samples.sort_values(list(samples), ignore_index=True)
    with_cells = samples.dropna().groupby("module")["middle"]
    rows = [with_cells.idxmin(), with_cells.idxmax(), samples.groupby("module")["error"].idxmax()]
    return samples.loc[np.unique(np.concatenate(rows))]


def _is_centred(pitch: np.ndarray, edge: np.ndarray) -> np.ndarray:
    channels = (-2 * edge / pitch).round()
    return (channels >= 1) & (np.abs(channels * pitch + 2 * edge) < TOLERANCE)


def _proposed_grids(samples: pd.DataFrame, half: np.ndarray, stated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pitches and edges that are proposed most often. `half` and `stated` are each sample's half size and stated pitch."""
    local = samples["local"].to_numpy()
    middle = samples["middle"].to_numpy()
    with np.errstate(all="ignore"):
        spanning = (local + half) / middle
        single_cell = np.where(stated > 0, stated, samples["error"] / UNIFORM_ERROR)
        to_the_next = np.append(np.diff(local) / np.diff(middle), np.nan)
        pitch = np.concatenate([spanning, single_cell, to_the_next])
        grids = pd.DataFrame({"pitch": pitch, "edge": np.tile(local, 3) - pitch * np.tile(middle, 3)})
    grids = grids[(grids["pitch"] > TOLERANCE / 2) & (grids.abs() < 1e5).all(axis=1)]
    alike = grids.groupby([grids["pitch"].round(5).to_numpy(), grids["edge"].round(3).to_numpy()])
    pitch, edge = alike.median().to_numpy().T
    best = np.argsort(-(alike.size().to_numpy() + CENTRED_VOTES * _is_centred(pitch, edge)), kind="stable")[:MOST_GRIDS]
    return pitch[best], edge[best]


def _fitted_grids(samples: pd.DataFrame, half: np.ndarray, stated: np.ndarray) -> pd.DataFrame:
    """For the modules of one volume that have samples: pitch and edge. A module that no grid fits is left out."""
    module = samples["module"].to_numpy()
    pitch, edge = _proposed_grids(samples, half[module], stated[module])
    local, low, high, middle = (samples[[name]].to_numpy() for name in ("local", "low", "high", "middle"))
    is_exact = np.abs(edge + pitch * middle - local) < TOLERANCE
    votes = is_exact.sum(axis=0) + CENTRED_VOTES * _is_centred(pitch, edge)
    is_within_cells = (edge + pitch * low - TOLERANCE < local) & (local < edge + pitch * high + TOLERANCE)
    fits = pd.DataFrame(is_within_cells & (votes >= FEWEST_VOTES)).groupby(module).all()
    fits = fits[fits.any(axis=1)]
    if fits.empty:
        return pd.DataFrame(columns=["pitch", "edge"], dtype=float)
    own_votes = pd.DataFrame(is_exact).groupby(module).sum().loc[fits.index].to_numpy()
    best = np.argmax(fits.to_numpy() * (own_votes + votes / (votes.max() + 1)), axis=1)  # the volume's votes break ties
    return pd.DataFrame({"pitch": pitch[best], "edge": edge[best]}, fits.index)


def _grids(table: InputTable, samples: pd.DataFrame, half: np.ndarray, stated: np.ndarray) -> pd.DataFrame:
    """Each module's pitch and edge. Without cells, the grid spans the module, and only its pitch matters."""
    volume = table["volume_id"]
    with_cells = samples.dropna()
    grids = pd.DataFrame(np.nan, range(len(half)), ["pitch", "edge"])
    for _, in_volume in with_cells.groupby(volume[with_cells["module"]]):
        grids.update(_fitted_grids(in_volume, half, stated))
    fault = "the measurements on this module do not show where its channels lie. Read more events together"
    is_fitted = grids["pitch"].notna().to_numpy()
    table.require(
        "module_id", is_fitted | ~grids.index.isin(with_cells["module"]), f"{fault}, or give cells=False, or --from-hits"
    )

    kind = numbered(volume, half)
    largest_error = pd.Series(kind).map(samples["error"].groupby(kind[samples["module"]]).max())
    from_errors = (largest_error / UNIFORM_ERROR).mask(largest_error == 0, 2 * half)  # a strip measures only one axis
    pitch = pd.Series(stated).where(stated > 0).fillna(grids["pitch"].groupby(kind).transform("median")).fillna(from_errors)
    for alike in (volume, half):  # a kind of module without a measurement borrows from others
        pitch = pitch.fillna(pitch.groupby(alike).transform("median"))
    channels = (2 * half / pitch.fillna(pitch.max())).fillna(1).round().clip(1, MOST_CHANNELS)
    return grids.fillna(pd.DataFrame({"pitch": 2 * half / channels, "edge": -half}))


def add_channels(table: InputTable, events: Iterable[tuple[InputTable, InputTable | None]]) -> None:
    """Set the modules' pitches, and make each module's size and centre those of its grid. `events` gives hits and cells."""
    modules = pd.MultiIndex.from_arrays([table[name] for name in ID_COLUMNS])
    samples: dict[int, pd.DataFrame] = {}
    for hits, cells in events:
        for axis in range(2):
            samples[axis] = _telling(pd.concat([samples.get(axis), _event_samples(modules, hits, cells, axis)]))

    is_rectangle = table["module_minhu"] == table["module_maxhu"]
    for axis, (name, size) in enumerate(AXES):
        half = table[size]
        pitch, edge = _grids(table, samples[axis], half, table[f"pitch_{name}"]).to_numpy().T
        last_used = samples[axis].groupby("module")["high"].max().reindex(range(len(half))).fillna(0).to_numpy()
        is_centred = _is_centred(pitch, edge) & (edge + pitch * last_used < -edge)
        channels = np.where(is_centred, -2 * edge / pitch, np.maximum((half - edge) / pitch, last_used + 0.5)).round()
        grid_half = np.where(is_centred, -edge.round(4), channels * pitch / 2)
        grid_half = np.where(np.abs(grid_half - half) < TOLERANCE, half, grid_half)
        table.columns |= {size: grid_half, f"pitch_{name}": 2 * grid_half / channels}
        shift = np.where(is_centred, 0, edge + grid_half)
        for component in "xyz":
            table.columns[f"c{component}"] = table[f"c{component}"] + shift * table[f"rot_{component}{name}"]
    narrow_side = np.minimum(table["module_minhu"], table["module_maxhu"])
    table.columns["module_minhu"] = np.where(is_rectangle, table["module_maxhu"], narrow_side)
