"""What an output file holds of one event, apart from the run that made it."""

from __future__ import annotations

import json
import warnings
from typing import Any, NamedTuple

import numpy as np

from reco.engine import provenance
from reco.engine.errors import RecoError
from reco.engine.kernel import is_users_table
from reco.engine.run import Run
from reco.engine.table import Columns, Table, flat_rows, lists_of
from reco.engine.views import as_awkward, list_rows
from reco.family import DetectorEvent
from reco.io.bare_tables import flat_names
from reco.io.input_table import VERSION_COLUMN

FORMAT_VERSION = 2
FLAT_FORMAT_VERSION = 1  # of the CSV file of a chain without a detector
ROW_COLUMN = "reco_row"  # of a flat table: the row's number within its event. It also tells our CSV files from others.
RESERVED_TABLES = ("event_id", "source", "source_event_id", "digest", "provenance", "events", "reco")


class Block(NamedTuple):
    """The numbers of many small events that were reconstructed together."""

    event_id: np.ndarray
    source_event_id: np.ndarray


class Record(NamedTuple):
    event: dict[str, Any]  # its id, source, digest and provenance; of a block, those of the first event
    file: dict[str, Any]  # the format version, and the tables' units
    tables: dict[str, Any]  # Awkward arrays; of a block, with a list for each event
    block: Block | None = None

    @property
    def n_events(self) -> int:
        return len(self.block.event_id) if self.block else 1

    def numbers(self, name: str) -> np.ndarray:
        """One of the two ids, for each event."""
        return np.asarray(getattr(self.block, name) if self.block else [self.event[name] or 0], np.int64)

    def later_text(self, name: str) -> str:
        """What a block's other events have in place of the first one's text. Only the first has a digest and a provenance."""
        return self.event[name] if name == "source" else ""

    def facts(self) -> dict[str, Any]:
        """Those of `event` as Arrow columns, with a row for each event."""
        import pyarrow as pa

        columns = {}
        for name, fact in self.event.items():
            if isinstance(fact, str):
                later = pa.repeat(self.later_text(name), self.n_events - 1)
                columns[name] = pa.concat_arrays([pa.array([fact]), later])
            else:
                columns[name] = pa.array(self.numbers(name))
        return columns

    def lists(self) -> dict[str, Any]:
        """The tables, with a list for each event."""
        import awkward as ak

        def one_list(table: Any) -> Any:
            return ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(np.array([0, len(table)])), table.layout))

        return self.tables if self.block else {name: one_list(table) for name, table in self.tables.items()}

    def flat(self) -> dict[str, tuple[np.ndarray, Any]]:
        """For each table: the event_id of each row, and the rows of all events."""
        import awkward as ak

        if self.block is None:
            return {name: (np.full(len(table), self.event["event_id"]), table) for name, table in self.tables.items()}
        ids = self.block.event_id
        return {name: (np.repeat(ids, ak.to_numpy(ak.num(lists))), ak.flatten(lists)) for name, lists in self.tables.items()}


class Provenance:
    """Says how runs were made. A run like the last gets the same answer, since hashing a chain takes longer than running it."""

    def __init__(self) -> None:
        self._last: tuple[Any, dict[str, Any]] = (None, {})

    def of(self, run: Run) -> dict[str, Any]:
        wanted = (run.chain, run.ran_on)
        known, made = self._last
        if known != wanted:
            made = {"versions": provenance.versions(), **provenance.configuration(run.chain)}
            made |= {"places": provenance.placement(run), "configuration": provenance.configuration_hash(run.chain)}
            self._last = (wanted, made)
        return made


def record(run: Run, made: dict[str, Any], as_csv: bool) -> Record:
    """made: the run's `Provenance`."""
    has_detector = isinstance(run.event, DetectorEvent)
    if as_csv:
        tables = {"submission": _submission(run)} if has_detector else {"rows": _flat_table(run)}
    else:
        _refuse_reserved_names(run)
        tables = _tables(run) if has_detector else {table.table_name: _in_fixed_order(run, table) for table in _written(run)}
    about = _about_event(run, made)
    numbers = run.event.numbers if isinstance(run.event, DetectorEvent) else None
    if numbers is None:
        return Record(about, _about_file(run), tables)
    if not len(numbers):
        raise RecoError(f"{about['source'] or 'The block'} holds no event.")
    about |= dict.fromkeys(Block._fields, int(numbers[0]))
    block: Any = run.event
    return Record(about, _about_file(run), block.by_event(run, tables), Block(numbers, numbers))


def _written(run: Run) -> list[type[Table]]:
    """The products, and the user's own tables that the run keeps beside them. Tracks hold their hits as lists."""
    tables = [*run.chain.products, *filter(is_users_table, run.chain.extras)]
    listed = {lists.items.table for table in tables if not is_users_table(table) for lists in lists_of(table).values()}
    return [table for table in tables if table not in listed]


def _refuse_reserved_names(run: Run) -> None:
    reserved = [*RESERVED_TABLES, "input"] if isinstance(run.event, DetectorEvent) else RESERVED_TABLES
    for table in _written(run):
        if table.table_name in reserved:
            raise RecoError(f"A file of results has its own {table.table_name}. Give your table {table.__name__} another name.")
        if "event_id" in table.table_columns:
            raise RecoError(f"A file of results has its own event_id. Give that column of {table.__name__} another name.")


def _fixed_columns(run: Run, table: type[Table]) -> Columns:
    """An unordered table is sorted, so that a file does not depend on thread order."""
    return table.canonical(run.columns(table)) if table.table_unordered else run.columns(table)


def _in_fixed_order(run: Run, table: type[Table]) -> Any:
    return as_awkward(table, lambda asked: _fixed_columns(run, asked) if asked is table else run.columns(asked))


def _flat_table(run: Run) -> Any:
    """All tables side by side. If there are several, a column's name begins with that of its table."""
    tables = _written(run)
    sizes = {run.version(table).size for table in tables}
    if len(sizes) != 1 or (len(tables) > 1 and any(table.table_unordered for table in tables)):
        names = ", ".join(table.table_name for table in tables) or "none"
        raise RecoError(f"A CSV file holds one table, or tables with the same rows. These are: {names}. Write .parquet or .root.")
    fields = {ROW_COLUMN: np.arange(run.rows(sizes.pop()))}
    for table in tables:
        prefix = f"{table.table_name}." if len(tables) > 1 else ""
        for name, values in _fixed_columns(run, table).items():
            for flat_name, entries in zip(flat_names(table.table_columns[name]), flat_rows(values).T, strict=True):
                if prefix + flat_name in (*fields, "event_id", "source", "source_event_id", VERSION_COLUMN):
                    raise RecoError(f"A CSV file of results has another column {flat_name}. Write .parquet, or rename yours.")
                fields[prefix + flat_name] = entries
    return _table(fields | {VERSION_COLUMN: np.full(len(fields[ROW_COLUMN]), FLAT_FORMAT_VERSION)})


def _table(fields: dict[str, Any], name: str | None = None) -> Any:
    """As `ak.zip` would make it of arrays or layouts of one length, without the time for broadcasting."""
    import awkward as ak

    layouts = [ak.contents.NumpyArray(field) if isinstance(field, np.ndarray) else field for field in fields.values()]
    return ak.Array(ak.contents.RecordArray(layouts, list(fields), parameters={"__record__": name} if name else None))


def _submission(run: Run) -> Any:
    """TrackML's event_id, hit_id and track_id, for every input hit. Track 0 is no track, so track k is row k - 1."""
    event: Any = run.event
    if "products" in run.chain.options:
        raise RecoError("A CSV file lists tracks, and takes no choice of products. Write .parquet or .root.")
    if run.chain.labels is None:
        raise RecoError("A CSV file lists tracks, and this event has no geometry to find them in. Write .parquet or .root.")
    if event.hit_ids is None:
        raise RecoError("A CSV file gives each input hit its track, and a time frame has no hits. Write .parquet or .root.")
    if own := [table.table_name for table in _written(run) if is_users_table(table) and table is not run.chain.labels.table]:
        warnings.warn(f"A CSV file lists only tracks. For {', '.join(own)}, write .parquet or .root.", stacklevel=1)
    order = np.argsort(event.hit_ids, kind="stable") if event.numbers is None else slice(None)  # a block's stay by event
    return _table({"hit_id": event.hit_ids[order], "track_id": event.hit_tracks(run)[order] + 1})


def _table_names(run: Run) -> list[str]:
    names = [table.table_name for table in _written(run)]
    return [*names, "word_counts"] if "word_counts" in run and isinstance(run.event, DetectorEvent) else names


def _hit_ids_on_tracks(run: Run, clusters: np.ndarray) -> Any:
    """For each track, the input's hits from the inside out. Several may have fallen into one cluster."""
    import awkward as ak

    event: Any = run.event
    first, count = (run.columns("tracks")[name] for name in ("first_hit", "n_hits"))
    listed = run.columns("track_hits")["hit"][list_rows(first, count)]
    by_id = np.argsort(event.hit_ids, kind="stable")
    by_cluster = by_id[np.argsort(clusters[by_id], kind="stable")]
    groups = np.bincount(clusters + 1, minlength=listed.max(initial=-1) + 2)  # the first group has the hits without a cluster
    starts = np.cumsum(groups) - groups
    hit_ids = event.hit_ids[by_cluster[list_rows(starts[listed + 1], groups[listed + 1])]]
    offsets = np.append(0, np.cumsum(groups[listed + 1]))[np.append(0, np.cumsum(count))]
    return ak.contents.ListOffsetArray(ak.index.Index64(offsets), ak.contents.NumpyArray(hit_ids))


def _tables(run: Run) -> dict[str, Any]:
    event: Any = run.event
    tables = {name: run[name] for name in _table_names(run)}
    tables |= {table.table_name: _in_fixed_order(run, table) for table in _written(run) if table.table_unordered}
    hit_lists = {}
    if event.hit_ids is not None and (event.link is None or event.link in run):
        clusters = event.hit_clusters(run)
        tables["input"] = _table({"hit_id": event.hit_ids.astype(np.int64), "cluster": clusters})
        if "tracks" in tables and "track_hits" in run:
            hit_lists["tracks"] = {"hit_ids": _hit_ids_on_tracks(run, clusters)}
    for name, table in tables.items():
        if name == "tracks" or (name.endswith("tracks") and not is_users_table(run.version(name).table)):
            fields = {key: table.layout.content(key) for key in table.fields if key != "first_hit"} | hit_lists.get(name, {})
            is_momentum = fields.keys() >= {"pt", "eta", "phi"}
            tables[name] = _table(fields, "Momentum3D" if is_momentum else None)
    if "tracks" in tables:
        tables |= event.tables_for_tracks()
    return tables


def _about_event(run: Run, made: dict[str, Any]) -> dict[str, Any]:
    event: Any = run.event
    detector = event.detector
    made = made | {"inputs": [path.name for path in dict.fromkeys(event.sources)]}
    sources = event.sources
    if isinstance(event, DetectorEvent):
        made |= {"detector": detector.name, "from": detector.input_kind, **detector.facts()}
        sources = [path for path in sources if path not in detector.sources]
        if detector.field is not None:
            made["field"] = detector.field._asdict()
    elif run.chain.labels is not None:
        made["labels"] = [run.chain.labels.table.table_name, run.chain.labels.name]
    number = None if event.number is None else int(event.number)
    return {
        "event_id": number,
        "source": sources[0].name if sources else "",
        "source_event_id": number,
        "digest": run.digest(),
        "provenance": json.dumps(made),
    }


def _about_file(run: Run) -> dict[str, Any]:
    tables = {name: run.version(name).table.table_columns for name in _table_names(run)}
    units = {name: {key: column.unit for key, column in columns.items() if column.unit} for name, columns in tables.items()}
    return {"reco_format": FORMAT_VERSION, "units": units}
