"""A TPC's calibration: simulating flaws, measuring them, storing the result, and applying it."""

import json
import tomllib
import warnings
from fractions import Fraction

import awkward as ak
import numpy as np
import pytest
import tomlkit
from folders import ROOT

import reco
from reco import kernels as rk
from reco.alignment.sums import TrackWeights
from reco.barrel.calibration import sums as summing
from reco.barrel.calibration.rounds import residual_chain
from reco.barrel.calibration.solving import solve, starting_point
from reco.barrel.frame_file import write_barrel_frame
from reco.cli import main
from reco.io.calibration import TooFewTracks, _chosen
from reco.tpc.simulation.drift import true_displacements

FLAWS = {"velocity_error": -0.01, "time_offset": -600.0, "distortion": 10.0, "distortion_seed": 5}
VELOCITY = 0.0258
pytestmark = pytest.mark.filterwarnings("ignore::reco.io.calibration.TooFewTracks")


def muons(n, eta=(-0.95, 0.95)):
    rng = np.random.default_rng(n)
    return {
        "pt": rng.uniform(0.5, 1.5, n),
        "eta": rng.uniform(*eta, n),
        "phi": rng.uniform(-3.14, 3.14, n),
        "q": (-1) ** np.arange(n),
    }


@pytest.fixture(scope="module")
def flawed():
    """Tracks only at positive z."""
    return reco.simulate("barrel", muons=muons(400, (0.02, 0.95)), noise=0, rate=500, on="cpu", **FLAWS)


@pytest.fixture(scope="module")
def folder(flawed, tmp_path_factory):
    """What `reco calibrate` makes of that frame."""
    folder = tmp_path_factory.mktemp("calibration")
    frame = write_barrel_frame(flawed, folder)
    assert main(["calibrate", str(frame), "--detector", "barrel", "--on", "cpu", "--out", str(folder / "new.toml")]) == 0
    return folder


@pytest.fixture(scope="module")
def some_calibration(barrel_chain):
    start = starting_point(barrel_chain.detector.tpc)
    shifts = np.random.default_rng(2).uniform(-1, 1, start.shifts.shape).round(3)
    return start.replace(drift_velocity=0.02581, time_offset=30, shifts=shifts)


def describe(folder, calibration, name="tpc"):
    (folder / "map.toml").write_text(tomlkit.dumps(calibration))
    (folder / f"own-{name}.toml").write_text('calibration = "map.toml"\n' + (ROOT / "data" / f"{name}.toml").read_text())
    return folder / f"own-{name}.toml"


def test_the_simulated_flaws_move_the_hits_as_stated():
    """A stiff muon's hits are compared with its straight line, in a chamber with a trigger."""
    muon = {"pt": 1e3, "eta": 0.4, "phi": 0.17, "q": 1}
    frame = reco.simulate("tpc-run1", muons=muon, noise=0, on="cpu", **FLAWS | {"distortion": 30, "distortion_seed": 1})
    hits = reco.chain(frame.detector).run(frame, "cpu").columns("hits")
    seen = frame.detector.positions(hits["pad_row"], hits["local_x"], hits["local_y"], hits["z"])
    true = np.linspace(800, 2500, 400)[:, None] * [np.cos(0.17), np.sin(0.17), np.sinh(0.4)]
    moved = true_displacements(frame.detector, true, 30.0)
    expected = true + moved
    expected[:, 2] = 2500 - (2500 - expected[:, 2]) / 0.99 + 600 * VELOCITY
    residuals = np.transpose([seen[:, axis] - np.interp(seen[:, 0], expected[:, 0], expected[:, axis]) for axis in (1, 2)])
    assert len(seen) > 140 and np.abs(moved).max(axis=0).min() > 3
    assert np.abs([np.median(part, axis=0) for part in np.array_split(residuals, 3)]).max() < 0.8
    assert frame.detector == reco.chain("tpc-run1").detector  # reconstruction is told nothing


def test_the_largest_distortion_is_the_one_asked_for(tpc_chain):
    rng = np.random.default_rng(0)
    xy = rng.uniform(852, 2456, 50_000) * np.exp(2j * np.pi * rng.random(50_000))
    points = np.stack([xy.real, xy.imag, rng.uniform(-2500, 2500, len(xy))], axis=1)
    assert 9.5 < np.linalg.norm(true_displacements(tpc_chain.detector, points, 10.0), axis=1).max() < 10.1


@pytest.mark.parametrize("continuous", [True, False])
def test_the_kernels_apply_the_map_as_numpy_does(continuous, tpc_run, some_calibration):
    plain = tpc_run.event.detector.replace(continuous=continuous)
    frame = reco.tpc.event.ClusterFrame(tpc_run.columns("clusters"), plain, bins=tpc_run.event.bins)
    run = reco.chain(frame.detector.replace(calibration=some_calibration)).start(frame, "cpu").finish()
    before, after = tpc_run.columns("hits"), run.columns("hits")
    side = np.where(before["pad_row"] < 18 * 152, 1, -1)
    height = 2500 - 0.02581 * ((2500 - side * before["z"].astype(float)) / VELOCITY - 30)
    assumed = height
    if continuous:
        merged = run.columns("merged_tracks")
        shift = np.full(len(side), np.nan)
        for track in np.argsort(-merged["count"], kind="stable")[::-1]:  # the longest comes last, and so decides
            shift[run.columns("merged_hits")["hit"][merged["start"][track] :][: merged["count"][track]]] = merged["shift"][track]
        assumed = np.where(np.isnan(shift), np.maximum(height, before["local_x"] / 2), height + shift)
    xy = before["local_x"] + 1j * before["local_y"]
    azimuth = np.angle(xy) + plain.angles(before["pad_row"] // 152)
    dr, drphi, dz = some_calibration.corrections(np.abs(xy), azimuth, side * np.maximum(assumed, 1e-6), 2500).T
    assert np.abs(xy + (dr + 1j * drphi) * xy / np.abs(xy) - after["local_x"] - 1j * after["local_y"]).max() < 2e-3
    assert np.abs(side * height + dz - after["z"]).max() < 5e-3
    assert np.abs(dr).max() > 0.5


@pytest.mark.slow
def test_the_flaws_are_measured_and_the_matches_come_back(flawed, folder, barrel_chain):
    chain = reco.chain(folder / "new.toml")
    calibration = chain.detector.calibration
    assert calibration.drift_velocity == pytest.approx(0.99 * VELOCITY, rel=1.5e-3)
    assert calibration.time_offset == pytest.approx(-600, abs=150)
    before, after = (reco.qa.performance(one.run(flawed, "cpu")).figures for one in (barrel_chain, chain))
    assert before["its_tpc_efficiency"] < 0.97 and before["trd_efficiency"] < 0.5
    assert after["its_tpc_efficiency"] > 0.98 and after["trd_efficiency"] > 0.88
    assert after["pt_resolution"] < 0.008 and after["pt_resolution"] < before["pt_resolution"] / 1.5

    rng = np.random.default_rng(0)
    radius = rng.uniform(900, 2400, 500)
    xy = radius * np.exp(2j * np.pi * rng.random(500))
    z = radius * rng.uniform(0.05, 0.95, 500)
    dx, dy, _ = true_displacements(chain.detector.tpc, np.stack([xy.real, xy.imag, z], axis=1), 10.0, 5).T
    true_drphi = ((dx + 1j * dy) * radius / xy).imag
    assert np.std(true_drphi + calibration.corrections(radius, np.angle(xy), z, 2500)[:, 1]) < 0.3 < true_drphi.std() / 2
    assert reco.qa.distortion_error(folder / "new.toml", 10, 5).total < 0.9 * reco.qa.distortion_error("barrel", 10, 5).total
    assert len(reco.plot.distortions(chain.detector).axes) == 7


@pytest.mark.slow
def test_the_half_without_tracks_gets_no_correction(folder):
    shifts = reco.chain(folder / "new.toml").detector.calibration.shifts
    assert np.abs(shifts[0]).max() > 5 and not shifts[1].any()
    assert "nodes have too few tracks, and get no correction" in (folder / "new.calibration.toml").read_text()


@pytest.mark.slow
def test_without_the_outer_detectors_the_time_offset_is_not_invented(barrel_chain, tmp_path):
    frame = reco.simulate("barrel", muons=muons(100), noise=0, rate=500, on="cpu", velocity_error=0.01, time_offset=300)
    with warnings.catch_warnings(record=True, action="always", category=TooFewTracks) as said:
        found = reco.calibrate(barrel_chain, frame.without("trd", "tof"), "cpu")
    assert [str(warning.message) for warning in said] == found.gaps and "time offset stays at 0" in repr(found)
    assert found.time_offset == 0 and np.isnan(found.time_offset_error)
    assert found.drift_velocity == pytest.approx(1.01 * VELOCITY, rel=2e-3)
    assert found.nodes[["dr", "drphi", "dz"]].abs().max().max() < 1  # this chamber has no distortions
    assert not found.nodes.query("not measured").dr.any()

    found.save(tmp_path / "new.toml")
    found.save(tmp_path / "new.toml")
    assert reco.chain(tmp_path / "new.toml").detector == found.detector
    (tmp_path / "other.calibration.toml").write_text("mine")
    with pytest.raises(reco.RecoError, match="not a calibration that reco wrote"):
        found.save(tmp_path / "other.toml")
    assert not (tmp_path / "other.toml").exists()


@pytest.mark.slow
def test_the_errors_cover_distortions_that_few_tracks_cannot_see(barrel_chain):
    flaws = {"velocity_error": 0.01, "time_offset": 400, "distortion": 0.5, "distortion_seed": 2}
    frame = reco.simulate("barrel", collisions=1, multiplicity=75, noise=0, rate=500, seed=2, on="cpu", **flaws)
    nodes = reco.calibrate(barrel_chain, frame, "cpu").nodes.query("dr_error > 0")
    outwards = np.exp(1j * nodes.phi.to_numpy())
    points = np.stack([nodes.r * outwards.real, nodes.r * outwards.imag, nodes.z], axis=1)
    dx, dy, _ = true_displacements(barrel_chain.detector.tpc, points, 0.5, 2).T
    pulls = (nodes.dr + ((dx + 1j * dy) / outwards).real) / nodes.dr_error
    assert nodes.dr.abs().max() < 0.1 and 0.5 < np.sqrt(np.mean(pulls**2)) < 2.5


@pytest.mark.slow
def test_the_sums_are_those_of_linear_algebra_and_the_same_everywhere(barrel_run, barrel_chain, device, monkeypatch):
    start = starting_point(barrel_chain.detector.tpc)
    run = residual_chain(barrel_chain, barrel_chain.detector.replace(calibration=start)).run(barrel_run.event, "cpu")
    runs = []
    chain_start = summing.rk.Chain.start
    monkeypatch.setattr(summing.rk.Chain, "start", lambda *given: runs.append(chain_start(*given)) or runs[-1])
    here, there = (summing.Sums(start, 2500, 0.0, place) for place in ("cpu:1", device))
    for sums in (here, there):
        sums.add(run)
        sums.finish()
    assert runs[0].digest() == runs[1].digest()

    hits, terms = (runs[0].event.table(table) for table in (summing.AlignmentHits, summing.Terms))
    direction = np.random.default_rng(0).standard_normal(summing.PARAMETERS)
    moved = (terms["derivative"] * direction[terms["parameter"], None]).reshape(-1, summing.TERMS, 2).sum(axis=1)
    curvature = slope = 0
    for track, share in enumerate(runs[0].columns(TrackWeights)["share"]):
        rows = terms["track"][:: summing.TERMS] == track
        shared = hits["correlation"][rows].reshape(-1, 5) @ hits["jacobian"][rows].reshape(-1, 5).T
        weighted = share * np.linalg.solve(
            shared + np.diag(np.einsum("nii->ni", hits["covariance"][rows]).ravel()), moved[rows].ravel()
        )
        curvature += weighted @ moved[rows].ravel()
        slope += weighted @ hits["residual"][rows].ravel()
    assert track > 10
    assert (2 * direction @ here.half_matrix() @ direction, direction @ here.gradient()) == pytest.approx(
        (curvature, slope), rel=1e-3
    )
    assert np.abs(solve(here, True).calibration.shifts).max() < 0.5  # a perfect chamber


def test_a_compressed_frame_takes_any_calibration(tpc_run, frame, some_calibration, tmp_path):
    description = describe(tmp_path, some_calibration.described())
    run = reco.chain(description).run(frame, "cpu")
    assert run.digest() != tpc_run.digest() and frame.detector.calibration is None
    for earlier in (tpc_run, run):
        (tmp_path / "frame.tpcz").write_bytes(reco.compress(earlier))
        stored = reco.read(tmp_path / "frame.tpcz")
        assert stored.detector.calibration is None
        assert reco.chain(description, workflow="asynchronous").run(stored, "cpu").digest() == run.digest()

    out = tmp_path / "tracks.parquet"
    assert main(["run", str(tmp_path / "frame.tpcz"), "--detector", str(description), "--on", "cpu", "--out", str(out)]) == 0
    (written,) = ak.from_parquet(out)
    provenance = json.loads(written.provenance)
    assert written.digest == run.digest() and written.source == "frame.tpcz" and "map.toml" in provenance["inputs"]
    assert provenance["calibration"] == {"digest": some_calibration.digest, "drift_velocity": 0.02581, "time_offset": 30}
    with pytest.raises(reco.RecoError, match="brings its own detector"):
        reco.read(tmp_path / "frame.tpcz", description, field=0.2)


@pytest.mark.slow
def test_a_checkpoint_keeps_the_calibration_that_a_barrels_tpc_names(barrel_run, some_calibration, tmp_path):
    (tmp_path / "parts").mkdir()
    describe(tmp_path / "parts", some_calibration.described())
    (tmp_path / "b.toml").write_text((ROOT / "data/barrel.toml").read_text().replace('tpc = "tpc"', 'tpc = "parts/own-tpc.toml"'))
    run = reco.chain(tmp_path / "b.toml").start(barrel_run.event, "cpu").until("its_hits")
    run.save(tmp_path / "run.zip")
    assert reco.load(tmp_path / "run.zip", "cpu").chain.detector.calibration == some_calibration
    assert reco.read(write_barrel_frame(run.event, tmp_path)).detector.calibration is None


@pytest.mark.parametrize(
    "change, message",
    [
        ({"version": 2}, "reads version 1, not 2"),
        ({"kind": "tpc"}, "its kind must be"),
        ({"drift_velocity": 2.58}, "far from the chamber's"),
        ({"time_offset": float("nan")}, "time_offset must be a number"),
        ({"map": {"nodes": [9, 12, 4]}}, "216 rows of 4 values"),
        ({"map": {"nodes": [1, 12, 5]}}, "2 or more"),
        ({"map": {"radii": [2000, 900]}}, "from the inside out"),
        ({"map": {"radii": [85, 249]}}, "radii miss the rows"),
        ({"map": {"dz": [["a"]]}}, "dz must be a list"),
    ],
)
def test_a_faulty_calibration_is_refused(change, message, some_calibration, tmp_path):
    described = some_calibration.described()
    described |= change | {"map": described["map"] | change.get("map", {})}
    with pytest.raises(reco.RecoError, match=message):
        reco.chain(describe(tmp_path, described))


def test_a_description_and_its_calibration_are_told_apart(some_calibration, tmp_path):
    description = describe(tmp_path, some_calibration.described())
    with pytest.raises(reco.RecoError, match="a calibration, not a detector"):
        reco.chain(tmp_path / "map.toml")
    (tmp_path / "map.toml").unlink()
    with pytest.raises(reco.RecoError, match="no calibration .*map.toml"):
        reco.chain(description)


def test_a_calibration_needs_no_map(tmp_path):
    plain = tomllib.loads('version = 1\nkind = "tpc-calibration"\ndrift_velocity = 0.026')
    detector = reco.chain(describe(tmp_path, plain)).detector
    assert detector.velocity == 0.026 and not detector.calibration.shifts.any()
    with pytest.raises(reco.RecoError, match="holds points"):
        reco.chain(detector.replace(input_kind="points"))


@pytest.mark.parametrize("share, taken", [("1", [*range(7)]), ("1/3", [0, 3, 6]), ("0.4", [0, 3, 5]), ("0.01", [0])])
def test_a_share_of_the_frames_is_spread_evenly(share, taken, barrel_chain):
    frames = [reco.barrel.event.BarrelFrame(barrel_chain.detector, number=number) for number in range(7)]
    assert [frame.number for frame in _chosen(frames, Fraction(share), barrel_chain.detector)] == taken


def test_the_command_takes_the_calibrations_own_settings(tmp_path, capsys):
    frame = str(ROOT / "tests" / "stored" / "version-1.barrel")
    assert main(["calibrate", frame, "--set", "references.min_pt=-1", "--out", str(tmp_path / "new.toml")]) == 2
    assert "references.min_pt must" in capsys.readouterr().err


@rk.kernel(over=reco.barrel.Tracks)
def do_nothing(i, tracks: reco.barrel.Tracks):
    pass


@pytest.mark.slow
def test_what_cannot_be_calibrated_is_refused(barrel_chain, barrel_run, tpc_chain, frame, chain):
    own = barrel_run.event
    for arguments, options, message in [
        ((barrel_chain, own.without("its")), {}, "too few tracks .* matched 0"),
        ((barrel_chain, []), {}, "too few tracks"),
        ((barrel_chain, frame), {}, "a frame is from a TPC"),
        ((barrel_chain, "frames/"), {}, "not a str"),
        ((barrel_chain, own), {"share": 0}, "share must be"),
        ((barrel_chain, own), {"max_rounds": 0}, "max_rounds must be"),
        ((tpc_chain, frame), {}, "whole barrel"),
        ((chain, own), {}, "no calibration of"),
        ((barrel_chain.insert(do_nothing, after="identification"), own), {}, "cannot run your kernel do_nothing"),
        (("barrel", own), {}, "first argument"),
    ]:
        with pytest.raises(reco.RecoError, match=message):
            reco.calibrate(*arguments, "cpu", **options)
