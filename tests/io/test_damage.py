"""Whatever is done to an input, it is reconstructed, or refused with a RecoError that says where the fault is.

Each test has the sound input as an example, which must not be refused.
"""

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
from hypothesis import example, given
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
def damaged(path, change, named=True):
    """named: a refusal must name the file, or one beside it that refers to it."""
    sound = path.read_bytes()
    path.write_bytes(change(sound))
    try:
        yield
    except reco.RecoError as error:
        assert path.read_bytes() != sound, "a sound file was refused"
        assert not named or any(file.name in str(error) for file in path.parent.iterdir()), "the refusal names no file"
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


@pytest.mark.slow
@pytest.mark.parametrize("form", ["trackml", "words", "acts"])
@given(part=st.integers(0, 5), fields=FIELDS, edits=BYTES, cells=st.booleans())
@example(part=0, fields=[], edits=[], cells=True)
@example(part=0, fields=[], edits=[], cells=False)
def test_an_event_of_several_files(folder, form, part, fields, edits, cells):
    paths = sorted((folder / form).iterdir())
    with damaged(paths[part % len(paths)], lambda content: spliced(retyped(content, fields), edits)):
        reconstruct(folder / form, field=2.0, cells=cells)


@pytest.mark.slow
@given(name=st.sampled_from(["points.csv", "positions.csv", "pixels.csv"]), fields=FIELDS, edits=BYTES, known=st.booleans())
@example(name="points.csv", fields=[], edits=[], known=True)
@example(name="positions.csv", fields=[], edits=[], known=False)
@example(name="pixels.csv", fields=[], edits=[], known=True)
def test_a_text_table(folder, name, fields, edits, known):
    with damaged(folder / name, lambda content: spliced(retyped(content, fields), edits)):
        reconstruct(folder / name, detector=folder / "small.toml" if known else None, field=2.0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["points.csv.gz", "points.parquet", "points.root"])
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.just(1), st.binary(min_size=1, max_size=1)), max_size=4) | BYTES)
@example(edits=[])
def test_a_binary_table(folder, name, edits):
    with damaged(folder / name, lambda content: spliced(content, edits)):
        reconstruct(folder / name, field=2.0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["points.csv", "positions.csv"])
@given(row=st.integers(1, 12), token=st.sampled_from(["x", "-1", "1.5", "nan", "1e400", "µ", "[]"]))
def test_damage_to_a_column_that_is_not_read_changes_nothing(folder, name, row, token):
    sound = reco.read(folder / name, folder / "small.toml").points.tolist()
    changed = folder / f"changed-{name}"
    changed.write_bytes(retyped((folder / name).read_bytes(), [(row, 0, token)]))  # the index that pandas wrote
    assert reco.read(changed, folder / "small.toml").points.tolist() == sound


@pytest.mark.slow
@given(strays=arrays(np.float32, st.tuples(st.integers(0, 12), st.just(3)), elements=st.floats(-99, 99, width=32)))
@example(strays=np.empty((0, 3)))
def test_stray_points_are_refused_only_if_they_spoil_the_layers(folder, strays):
    sound = pd.read_csv(folder / "positions.csv")[["x", "y", "z"]].to_numpy()
    try:
        reconstruct(np.vstack([sound, strays]), columns=["x", "y", "z"], units="mm", field=2.0)
    except reco.RecoError as error:
        assert len(strays) and "layer" in str(error)


@given(points=arrays(np.float32, st.tuples(st.integers(0, 2), st.just(3)), elements=st.floats(-99, 99, width=32)))
def test_two_points_are_too_few_to_derive_layers(points):
    with pytest.raises(reco.RecoError, match="too sparse to derive layers|no point to derive layers"):
        reco.read(points, columns=["x", "y", "z"], units="mm", field=2.0)


@given(lines=st.lists(st.tuples(st.integers(0, 40), st.just(1), st.sampled_from(TOKENS)), max_size=2), edits=BYTES)
@example(lines=[], edits=[])
def test_a_description(folder, lines, edits):
    with damaged(folder / "small.toml", lambda content: spliced(retyped(content, lines, b"="), edits)):
        event = reco.simulate(folder / "small.toml", collisions=1, noise=0)
        assert reco.chain(event.detector, pixels_only=True).run(event, "emulated").done


@pytest.mark.slow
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
@example(edits=[])
def test_a_damaged_checkpoint_is_refused_or_unharmed(saved, hits, edits):
    with damaged(saved, lambda content: spliced(content, edits)):
        assert reco.load(saved)["hits"].tolist() == hits


@pytest.mark.slow
@given(
    path=st.lists(st.integers(0, 200), min_size=1, max_size=4), value=JSON, member=st.integers(0, 400), change=st.integers(0, 3)
)
@example(path=[], value=None, member=400, change=0)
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
        return result.getvalue() if path else content

    with damaged(saved, forged, named=False):  # wrong values may stop a kernel, which knows no file
        run = reco.load(saved, "emulated")
        for name in run.tables:
            assert {len(values) for values in run.columns(name).values()} == {len(run[name])}
        assert repr(run) and run.finish().done
