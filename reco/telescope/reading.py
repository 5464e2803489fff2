"""From a table of pixels or of clusters to blocks of events. It is done for the whole table at once, never event by event."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from reco.engine.errors import RecoError
from reco.engine.table import Columns
from reco.io.columns import KNOWN, ColumnOptions, PendingEvent, file_and_tree, flat_table, numbered
from reco.io.event_files import event_files_of, plain_table_of
from reco.io.input_table import VERSION_COLUMN, InputTable, is_among, spelling
from reco.pixels.checks import LARGEST_CHARGE
from reco.telescope.detector import Telescope
from reco.telescope.event import BlockTruth, EventBlock, noise_in, some_events

# Beside those that all tables may use.
OTHER_NAMES = {
    "event_id": ("trigger", "trigger_id", "trigger_number", "evt"),
    "module": ("plane", "plane_id", "sensor", "sensor_id", "layer", "layer_id", "module_id"),
    "ch0": ("mean_column", "mean_col"),
    "ch1": ("mean_row",),
    "size": ("n_hits", "n_pixels", "cluster_size"),
}
LABELS = [*KNOWN, "particle_id", VERSION_COLUMN, *(name for ours, others in OTHER_NAMES.items() for name in (ours, *others))]
TRUE_COLUMNS = {"particle_id": int, "event_id": int, "x": float, "y": float, "tx": float, "ty": float}
FORMAT_VERSION = 1  # of a simulated recording
BLOCK_ROWS = 200_000  # about so many rows, or readouts, make a block
MOST_ROWS_WITHOUT_EVENTS = 1000  # on each plane


def blocks_in(source: Any, telescope: Telescope, options: ColumnOptions) -> Iterator[PendingEvent]:
    """All blocks of a table share the mask of noisy pixels, which is found in the whole of it."""
    sources = []
    particles_file = None
    if isinstance(source, Path):
        files = event_files_of(source)
        particles_file = files.get("particles")
        source = plain_table_of(source, files)
        sources = [file_and_tree(source)[0].absolute(), *filter(None, [particles_file])]
    table = flat_table(source, options, LABELS)
    table.require_version(FORMAT_VERSION)
    _find_other_names(table, options)
    rows, input_kind = checked_rows(table, telescope)
    telescope = telescope.replace(input_kind=input_kind)
    rows, numbers = _by_event(table, rows, telescope)
    truth = _truth(table, rows, particles_file) if particles_file and table.has("particle_id") else None
    del rows["input_row"]
    noisy = noise_in(rows, telescope)

    def block(places: range, number: int) -> EventBlock:
        own_rows, own_numbers, own_truth = some_events(rows, numbers, truth, places)
        return EventBlock(own_rows, own_numbers, telescope, noisy=noisy, truth=own_truth, number=number, sources=sources)

    for places in _block_places(rows["event"], numbers, len(telescope.planes), options):
        number = int(numbers[places.start]) if places else 0
        yield PendingEvent(number, functools.partial(block, places, number))


def _block_places(event: np.ndarray, numbers: np.ndarray, planes: int, options: ColumnOptions) -> list[range]:
    if options.number is not None:
        return [range(place, place + 1) for place in np.flatnonzero(numbers == options.number)]
    if options.single or not len(numbers):
        return [range(len(numbers))]
    work = np.cumsum(np.maximum(np.bincount(event), planes))
    starts = np.flatnonzero(np.diff(work // BLOCK_ROWS, prepend=-1)).tolist()
    return list(map(range, starts, [*starts[1:], len(numbers)]))


def _find_other_names(table: InputTable, options: ColumnOptions) -> None:
    for ours, others in OTHER_NAMES.items():
        if ours in options.renamed or table.has(ours):
            continue
        found = [label for label in table.labels if is_among(label, set(map(spelling, others)))]
        if len(found) > 1:
            raise RecoError(f"{table.name} has both {found[0]} and {found[1]}. Say which is {ours}, as in {ours}={found[0]}.")
        if found:
            table.rename({ours: found[0]})


def checked_rows(table: InputTable, telescope: Telescope) -> tuple[Columns, str]:
    """The rows with their channels counted from 0, and whether they are pixels or clusters."""
    if missing := [name for name in ("module", "ch0", "ch1") if not table.has(name)]:
        example = "columns={'module': 'det', 'ch0': 'x'}, or --columns module=det,ch0=x"
        raise table.lacks(
            missing, f"A telescope needs the plane (module), column (ch0) and row (ch1). Name them as in {example}."
        )
    optional = {"charge": float, "size": int, "event_id": int, "hit_id": int}
    table.take({"module": int, "ch0": float, "ch1": float} | optional, optional)
    for name in ("ch0", "ch1"):
        table.require_a_count(name)

    plane = table["module"]
    last_plane = len(telescope.planes) - 1
    table.require("module", (plane >= 0) & (plane <= last_plane), f"there is no plane {{}}, only 0 to {last_plane}")
    rows = {"module": plane, "charge": table.columns.get("charge", np.ones(len(plane)))}
    table.require("charge", (rows["charge"] >= 0) & (rows["charge"] <= LARGEST_CHARGE), "{:g} cannot be a charge")
    rows["charge"] = rows["charge"].astype(np.float32)
    rows["hit_id"] = table.columns.get("hit_id", np.arange(1, len(plane) + 1))

    are_pixels = "size" not in table.columns and all((table[name] == np.rint(table[name])).all() for name in ("ch0", "ch1"))
    rows |= _channels(table, telescope, are_pixels)
    if not are_pixels:
        rows["size"] = table.columns.get("size", np.ones(len(plane), np.int64))
        table.require("size", (rows["size"] >= 0) & (rows["size"] < 2**31), "{} cannot be a cluster's size")
    return rows, "pixels" if are_pixels else "clusters"


def _channels(table: InputTable, telescope: Telescope, are_pixels: bool) -> Columns:
    first = telescope.first_channel
    counts = np.array([plane.channels for plane in telescope.planes])
    channels = {name: table[name] - first for name in ("ch0", "ch1")}
    beyond = {name: channels[name] - counts[table["module"], axis] for axis, name in enumerate(channels)}
    lowest = min(values.min(initial=np.inf) for values in channels.values())
    furthest = max(values.max(initial=-np.inf) for values in beyond.values())

    seem_from_one = first == 0 and lowest >= 0.5 and -0.5 < furthest <= 0.5
    advice = ""
    if seem_from_one:
        advice = ". They seem to count from 1: put first_channel = 1 at the top of the description"
    if seem_from_one and not are_pixels:
        # They are not shifted, since another file of the same telescope might give no such sign.
        consequence = "Until then each plane is off by one pixel, which an alignment absorbs."
        warnings.warn(f"{table.name} has channels up to one beyond their planes{advice}. {consequence}", stacklevel=1)
    else:
        for axis, name in enumerate(channels):
            for row in np.flatnonzero((channels[name] < -0.5) | (beyond[name] > -0.5))[:1]:
                plane = table["module"][row]
                limits = f"{first} to {first + counts[plane, axis] - 1}"
                raise table.error(name, row, f"{table[name][row]:g} is outside plane {plane}, which has {limits}{advice}")
    return {name: values.astype(np.uint16 if are_pixels else np.float32) for name, values in channels.items()}


def _by_event(table: InputTable, rows: Columns, telescope: Telescope) -> tuple[Columns, np.ndarray]:
    """The rows in the order of their events, and those events' numbers."""
    n_rows = len(rows["module"])
    if "event_id" not in table.columns and n_rows > MOST_ROWS_WITHOUT_EVENTS * len(telescope.planes):
        raise table.lacks(["event_id"], f"Its {n_rows:,} rows can hardly be one event. Name that column, as in event_id=shot.")
    number = table.columns.get("event_id", np.zeros(n_rows, np.int64))
    key = numbered(*table.event_keys()) if table.has("run", "event_id") else number
    rows = rows | {"input_row": np.arange(n_rows)}
    if (key[1:] < key[:-1]).any():
        order = np.argsort(key, kind="stable")
        rows = {name: values[order] for name, values in rows.items()}
        key = key[order]
    is_first = np.ones(n_rows, bool)
    is_first[1:] = key[1:] != key[:-1]
    return rows | {"event": np.cumsum(is_first) - 1}, number[rows["input_row"][is_first]]


def _truth(table: InputTable, rows: Columns, particles_file: Path) -> BlockTruth | None:
    """If the file beside the table lists particles as `reco simulate` does."""
    particles = flat_table(particles_file, ColumnOptions({}, None, {}, True), [*TRUE_COLUMNS, VERSION_COLUMN])
    particles.require_version(FORMAT_VERSION)
    if not particles.has(*TRUE_COLUMNS):
        return None
    true = particles.take(TRUE_COLUMNS)
    labels = table.take({"particle_id": int})["particle_id"][rows["input_row"]]
    return BlockTruth({"event" if name == "event_id" else name: true[name] for name in TRUE_COLUMNS}, labels)
