"""Compressed frames: what goes in comes out, and what is damaged is refused."""

import hashlib
import json
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from folders import STORED
from hypothesis import given, settings
from hypothesis import strategies as st

import reco
from reco import cli
from reco import kernels as rk
from reco.io.detectors import read_detector
from reco.tpc import Assignments, Clusters, TrackHits, Tracks
from reco.tpc.compression import entropy
from reco.tpc.event import ClusterFrame

VERSION_1 = STORED / "version-1.tpcz"
COUNT, CRC = 1210, 2012280011  # of the clusters that went into it


@pytest.fixture(scope="module")
def data(tpc_run):
    return reco.tpc.compress(tpc_run)


def table(columns):
    return pd.DataFrame(dict(columns))


def clusters_of(frame):
    return table(frame.tables[Clusters])


def canonical(clusters):
    keyed = clusters.assign(time=clusters.time_and_flags % 2**24, flags=clusters.time_and_flags // 2**24)
    order = ["sector", "row", "time", "packed_pad", "flags", "q_tot", "q_max", "sigma_pad", "sigma_time"]
    return clusters.loc[keyed.sort_values(order).index].reset_index(drop=True)


def test_every_place_writes_the_same_bytes_and_reads_the_same_clusters_and_tracks(tpc_run, data, on):
    assert reco.tpc.compress(tpc_run, on=on) == data and len(data) < 0.52 * 12 * len(tpc_run["clusters"])
    for lanes in (1, 3, 3):
        frame = reco.tpc.decompress(data, on, lanes=lanes)
        assert clusters_of(frame).equals(table(tpc_run.columns("clusters")))
    assert reco.chain(frame.detector).run(frame, "cpu").digest() == tpc_run.digest() and frame.number == 3


def test_the_two_workflows_meet(frame, tpc_run, data, device, tmp_path):
    assert reco.tpc.compress(reco.chain("tpc", workflow="synchronous").run(frame, device)) == data
    (tmp_path / "frame.tpcz").write_bytes(data)
    later = reco.chain("tpc", workflow="asynchronous").start(reco.read(tmp_path), device).until("replay_trails")
    later.save(tmp_path / "half.reco")
    assert later.finish().digest() == reco.load(tmp_path / "half.reco", "cpu").finish().digest() == tpc_run.digest()


def test_rounding_keeps_the_positions_and_the_leading_bits(tpc_run, data):
    small, expected = reco.tpc.compress(tpc_run, rounding=True), table(tpc_run.columns("clusters"))
    for name, bits in (("q_tot", 4), ("q_max", 4), ("sigma_pad", 3), ("sigma_time", 3)):
        mantissa, exponent = np.frexp(expected[name].to_numpy(float))
        expected[name] = np.ldexp(np.floor(mantissa * 2**bits + 0.5), exponent - bits).astype(expected[name].dtype)
    assert clusters_of(reco.tpc.decompress(small, "cpu")).equals(canonical(expected)) and len(small) < 0.8 * len(data)


@pytest.mark.slow
def test_only_loopers_clusters_are_dropped(tpc_run):
    tracks, listed, owner = (
        tpc_run.columns("tracks"),
        table(tpc_run.columns("track_hits")),
        tpc_run.columns("assignments")["track"],
    )
    listed["track"] = np.repeat(np.arange(len(tracks["pt"])), tracks["n_hits"])
    soft = (tracks["pt"] < 0.05) & (tracks["ok"] == 1)
    gone = listed.hit[(owner[listed.hit] == listed.track) & ((listed.leg > 0) | soft[listed.track])]
    kept = clusters_of(reco.tpc.decompress(reco.tpc.compress(tpc_run, drop_loopers=True), "cpu"))
    assert len(gone) > 1000 and kept.equals(table(tpc_run.columns("clusters")).drop(gone).reset_index(drop=True))


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(0, 2**32), st.sampled_from([0, 1, 300]), st.sampled_from([0, 1, 7]), st.sampled_from([0.01, -0.5, 100]))
def test_any_clusters_on_any_tracks_come_back(on, seed, n, n_tracks, field):
    """Every field takes its extremes, and the tracks leap between sectors and turn back at random."""
    rng, detector = np.random.default_rng(seed), read_detector("tpc", field)

    def values(end, dtype):
        return np.where(rng.random(n) < 0.3, rng.choice([0, end - 1], n), rng.integers(0, end, n)).astype(dtype)

    ends = {"sector": 36 if seed % 2 else 4, "row": 152}
    made = table({name: values(ends.get(name, 256**c.dtype.itemsize), c.dtype) for name, c in Clusters.table_columns.items()})
    clusters = canonical(pd.concat([made, made[:5]], ignore_index=True))
    owner = rng.integers(-1, n_tracks, len(clusters))
    hits = np.lexsort([rng.random(len(owner)) if seed % 3 else clusters.row, owner])[np.sum(owner < 0) :]
    counts = np.bincount(owner[hits], minlength=n_tracks)
    tracks = {name: np.zeros((n_tracks, *c.shape)) for name, c in Tracks.table_columns.items()}
    tracks |= {"pt": rng.choice([0, 1e-30, 0.1, 1e6, np.nan], n_tracks), "q": rng.choice([-1, 0, 1], n_tracks)}
    tracks |= {"n_hits": counts, "first_hit": np.cumsum(counts) - counts}
    event = ClusterFrame(dict(clusters), detector, bins=int(rng.choice([1, 600])))
    event.tables |= rk.Event({Tracks: tracks, TrackHits: {"hit": hits, "leg": 0 * hits}, Assignments: {"track": owner}}).tables
    run = rk.Chain([], inputs=list(event.tables), products=[Clusters, Tracks]).start(event, "cpu")
    frame = reco.tpc.decompress(reco.tpc.compress(run, on=on), on, lanes=1)
    assert clusters_of(frame).equals(clusters) and frame.detector == event.detector


@given(st.lists(st.integers(0, 2**32 - 1) | st.integers(0, 40), max_size=50))
def test_the_entropy_coder_takes_any_numbers(numbers):
    values, contexts = np.array(numbers, np.uint32), np.arange(len(numbers), dtype=np.uint8) % 3
    frequencies = entropy.tokens_of(entropy.counted(values, contexts, 3))
    assert entropy.decode(*entropy.encode(values, contexts, frequencies), contexts, frequencies).tolist() == numbers


def test_the_entropy_coder_comes_near_the_entropy():
    rng = np.random.default_rng(0)
    contexts = rng.integers(0, 2, 100_000).astype(np.uint8)
    values = np.where(contexts, rng.integers(0, 4, 100_000), rng.integers(0, 1024, 100_000))
    words = entropy.encode(values, contexts, entropy.tokens_of(entropy.counted(values, contexts, 2)))
    assert 8 * sum(map(len, words)) / len(values) == pytest.approx((2 + 10) / 2, rel=0.005)


def test_a_file_of_version_1_gives_its_clusters():
    """Simulated muons: a stiff one, one that crosses the central electrode, and a looper; with some strays."""
    frame = reco.tpc.decompress(VERSION_1.read_bytes(), "cpu")
    assert (len(frame.clusters), zlib.crc32(clusters_of(frame).to_csv(lineterminator="\n").encode())) == (COUNT, CRC)


@given(st.data())
def test_a_cut_or_a_flipped_bit_is_refused(drawn):
    content = bytearray(VERSION_1.read_bytes())
    place = drawn.draw(st.integers(0, 20) | st.integers(0, len(content) - 1))
    with pytest.raises(reco.RecoError):
        reco.tpc.decompress(content[:place], "cpu")
    content[place] ^= 1 << drawn.draw(st.integers(0, 7))
    with pytest.raises(reco.RecoError):
        reco.tpc.decompress(content, "cpu")


def resealed(change=lambda header: None, flip=None):
    """The stored file, altered by someone who also mends its checksum."""
    content = VERSION_1.read_bytes()[:-32]
    end = 16 + struct.unpack_from("<I", content, 12)[0]
    header, rest = json.loads(content[16:end]), bytearray(content[end:])
    change(header)
    if flip is not None:
        rest[flip // 8 % len(rest)] ^= 1 << flip % 8
    content = content[:12] + struct.pack("<I", len(text := json.dumps(header).encode())) + text + rest
    return content + hashlib.sha256(content).digest()


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda header: header["chunks"][0]["sizes"].__setitem__(3, 10**15), "1000000000000000 where a number up to"),
        (lambda header: header["chunks"][0]["sizes"].__setitem__(3, -1), "-1 where a number"),
        (lambda header: header["chunks"][0]["bytes"].__setitem__(3, 10**12), "malformed"),
        (lambda header: header.update(bins=10**9), "malformed"),
        (lambda header: header["chunks"].pop(), "do not fit its detector"),
        (lambda header: header["description"].update(field=-0.5), "does not decode to the clusters that were stored"),
        (lambda header: header["description"].update(sectors=10**6), "sectors must lie"),
    ],
)
def test_a_header_that_lies_is_refused(change, message):
    with pytest.raises(reco.RecoError, match=message):
        reco.tpc.decompress(resealed(change), "cpu")


@given(st.integers(0, 10**6))
def test_resealed_damage_never_crashes_or_moves_a_cluster(flip):
    try:
        frame = reco.tpc.decompress(resealed(flip=flip), "emulated", lanes=1)
    except reco.RecoError:
        return
    assert len(frame.clusters) == COUNT


def test_a_newer_version_and_other_files_are_refused_by_name(tpc_run, finished):
    with pytest.raises(reco.RecoError, match="format version 2"):
        reco.tpc.decompress(VERSION_1.read_bytes().replace(b"\n\x01", b"\n\x02", 1))
    with pytest.raises(reco.RecoError, match="not a compressed frame"):
        reco.tpc.decompress(b"x,y,z\n")
    for run in (finished, tpc_run.as_of(5)):
        with pytest.raises(reco.RecoError, match="finished run of a TPC"):
            reco.tpc.compress(run)


@pytest.mark.slow
def test_the_command_line_compresses_decompresses_and_tracks(frame, tpc_run, tmp_path, capsys):
    table(frame.tables[reco.tpc.Digits]).to_parquet(digits := tmp_path / "digits.parquet")
    packed, clusters, tracks = (str(tmp_path / name) for name in ("frame.tpcz", "clusters.parquet", "tracks.root"))
    assert cli.main(["compress", str(digits), "--detector", "tpc", "--out", packed]) == 0
    assert cli.main(["decompress", packed, "--out", clusters]) == cli.main(["run", packed, "--out", tracks]) == 0
    assert tpc_run.digest() in capsys.readouterr().out
    assert pd.read_parquet(clusters).time.tolist() == tpc_run["clusters"].time.tolist()
    assert (
        cli.main(["decompress", str(digits), "--out", clusters]) == 2 and "digits.parquet: This is not" in capsys.readouterr().err
    )
