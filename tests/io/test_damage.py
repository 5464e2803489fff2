"""Whatever is done to an input, reading it gives an event or a RecoError. So does reconstructing that event."""

import contextlib
import gzip
import io
import json
import shutil
import zipfile

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
from folders import STORED
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import reco
from reco.engine import archive
from reco.silicon.event import RawEvent
from reco.silicon.reading.simulated import write_event

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.filterwarnings("error::RuntimeWarning")]
DESCRIPTION = (
    "version = 1\nfield = 2\n[beam_pipe]\nradius = 20\nmaterial = 0.002\n"
    "[sensors.chip]\nwidth = 40\nlength = 200\npitch_u = 0.1\npitch_v = 0.1\nthickness = 0.2\nmaterial = 0.003\n"
    + "".join(f'[[barrel]]\nsensor = "chip"\nradius = {r}\nstaves = {r // 5}\nrings = 1\n' for r in (30, 50, 70))
    + '[[disks]]\nsensor = "chip"\nz = [200]\nradii = [120]\nmodules = [9]\n'
)
TOKENS = [
    "",
    " ",
    "\n",
    "\r",
    ",",
    ";",
    '"',
    "#",
    "\0",
    "-1",
    "0",
    "1.5",
    "1e400",
    "1e30",
    "1e-30",
    "nan",
    "inf",
    "9" * 19,
    "9" * 30,
]
TOKENS += ["70000", "x", "true", "[]", "{}", "µ", "1,000"]
FIELDS = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 40), st.sampled_from(TOKENS)), max_size=2)
BYTES = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3) | st.just(10**6), st.binary(max_size=3)), max_size=2)
JSON = st.sampled_from([None, True, -1, 0, 3, 2**70, 0.5, "", "cpu", "words", [], {}, [[]], {"a": 1}])


def spliced(content, edits):
    """Each edit replaces some bytes at a share of the length."""
    for share, length, new in edits:
        at = int(share * len(content))
        content = content[:at] + new + content[at + length :]
    return content


def retyped(content, edits, separator=b","):
    rows = [line.split(separator) for line in content.split(b"\n")]
    for row, column, token in edits:
        fields = rows[row % len(rows)]
        fields[column % len(fields)] = token.encode()
    return b"\n".join(map(separator.join, rows))


@contextlib.contextmanager
def damaged(path, change):
    sound = path.read_bytes()
    path.write_bytes(change(sound))
    try:
        with contextlib.suppress(*[reco.RecoError] * (path.read_bytes() != sound)):  # a sound file must pass
            yield
    finally:
        path.write_bytes(sound)


def reconstruct(source, **options):
    """`emulated` checks every index."""
    for event in reco.read_all(source, **options):
        run = reco.chain(event.detector, pixels_only=True).run(event, "emulated")
        assert all(np.isfinite(values).all() for table in run.chain.products for values in run.columns(table).values())
        assert event.truth is None or len(reco.qa.match(run).particles) == len(event.truth.particles["q"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    (folder / "small.toml").write_text(DESCRIPTION)
    event = reco.simulate(folder / "small.toml", collisions=1)
    write_event(event, folder / "trackml")
    write_event(event, folder / "words", raw=True)
    shutil.copytree(STORED / "acts", folder / "acts")
    for path in folder.glob("*/*.gz"):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    points = pd.read_csv(folder / "trackml" / "event000000001-hits.csv")
    points.to_csv(folder / "points.csv"), points.to_csv(folder / "points.csv.gz"), points.to_parquet(folder / "points.parquet")
    points[["x", "y", "z"]].to_csv(folder / "positions.csv")
    ak.to_dataframe(event.cells).to_csv(folder / "pixels.csv")
    with uproot.recreate(folder / "points.root", compression=None) as file:
        file.mktree("hits", {name: ak.Array([values.to_numpy()]) for name, values in points.items()})
    return folder


@pytest.mark.parametrize("form", ["trackml", "words", "acts"])
@given(part=st.integers(0, 5), fields=FIELDS, edits=BYTES, cells=st.booleans())
def test_an_event_of_several_files(folder, form, part, fields, edits, cells):
    paths = sorted((folder / form).iterdir())
    with damaged(paths[part % len(paths)], lambda content: spliced(retyped(content, fields), edits)):
        reconstruct(folder / form, field=2.0, cells=cells)


@given(name=st.sampled_from(["points.csv", "positions.csv", "pixels.csv"]), fields=FIELDS, edits=BYTES, known=st.booleans())
def test_a_text_table(folder, name, fields, edits, known):
    with damaged(folder / name, lambda content: spliced(retyped(content, fields), edits)):
        reconstruct(folder / name, detector=folder / "small.toml" if known else None, field=2.0)


@pytest.mark.parametrize("name", ["points.csv.gz", "points.parquet", "points.root"])
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.just(1), st.binary(min_size=1, max_size=1)), max_size=4) | BYTES)
def test_a_binary_table(folder, name, edits):
    with damaged(folder / name, lambda content: spliced(content, edits)):
        reconstruct(folder / name, field=2.0)


@given(points=arrays(np.float32, st.tuples(st.integers(0, 12), st.just(3)), elements=st.floats(-99, 99, width=32)))
def test_any_points(points):
    with contextlib.suppress(reco.RecoError):
        reconstruct(points, columns=["x", "y", "z"], units="mm", field=2.0)


@given(lines=st.lists(st.tuples(st.integers(0, 40), st.just(1), st.sampled_from(TOKENS)), max_size=2), edits=BYTES)
def test_a_description(folder, lines, edits):
    with damaged(folder / "small.toml", lambda content: spliced(retyped(content, lines, b"="), edits)):
        event = reco.simulate(folder / "small.toml", collisions=1, noise=0)
        assert reco.chain(event.detector, pixels_only=True).run(event, "emulated").done


@given(words=st.lists(st.tuples(st.integers(0, 2**32 - 1), st.integers(0, 1) | st.integers(0, 2**16 - 1)), max_size=200))
def test_any_raw_words_are_counted(folder, words):
    detector = reco.read(folder / "words").detector
    event = RawEvent(dict(zip(("word", "board"), np.array(words, int).reshape(-1, 2).T, strict=True)), detector)
    assert sum(reco.chain(detector, pixels_only=True).run(event, "emulated")["word_counts"].words) == len(words)


@pytest.fixture(scope="module")
def saved(folder):
    event = reco.read(folder / "trackml")
    reco.chain(event.detector, pixels_only=True).start(event, "cpu").until("binning").save(folder / "run.reco")
    return folder / "run.reco"


@pytest.fixture(scope="module")
def hits(saved):
    return reco.load(saved)["hits"].tolist()


@given(edits=BYTES)
def test_a_damaged_checkpoint_is_refused_or_unharmed(saved, hits, edits):
    with damaged(saved, lambda content: spliced(content, edits)):
        assert reco.load(saved)["hits"].tolist() == hits


@given(
    path=st.lists(st.integers(0, 200), min_size=1, max_size=4), value=JSON, member=st.integers(0, 400), change=st.integers(0, 3)
)
def test_a_checkpoint_with_a_right_checksum_and_wrong_content(saved, path, value, member, change):
    def forged(content):
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
            node = manifest = json.loads(old.read(archive.MANIFEST))
            del manifest["checksum"]
            for index, name in enumerate(old.namelist()[:-1]):
                values = np.load(io.BytesIO(old.read(name)))
                with new.open(name, "w") as file:
                    np.save(
                        file,
                        [values[1:], values[:, None], values.astype(str), values + 100][change] if index == member else values,
                    )
            for step in path if member >= len(old.namelist()) else ():
                if isinstance(node, dict | list) and node:
                    parent, key = node, (list(node) if isinstance(node, dict) else range(len(node)))[step % len(node)]
                    node = parent[key]
            if node is not manifest:
                parent[key] = value
            new.writestr(archive.MANIFEST, json.dumps(manifest | {"checksum": archive._checksum(manifest, new)}))
        return result.getvalue()

    with damaged(saved, forged):
        run = reco.load(saved, "emulated")
        assert all(len(run[name]) >= 0 for name in run.tables) and repr(run) and run.finish().digest()
