"""The whole barrel against truth, against its parts alone, and against itself on other places."""

import pickle

import awkward as ak
import numpy as np
import pandas as pd
import pytest

import reco
from reco import kernels as rk
from reco import tables
from reco.barrel import matching
from reco.barrel.chains import ITS_SETTINGS
from reco.barrel.detector import Readouts
from reco.barrel.scopes import ItsTrackSlices, TpcTracks
from reco.qa.questions import loss_analysis
from reco.tracking.pairing import Shortlists

MASSES = {11: 0.000511, 211: 0.13957, 321: 0.49368, 2212: 0.93827}


@pytest.fixture(scope="module")
def busy(barrel_chain):
    """Two collisions in one time slice."""
    return barrel_chain.run(reco.simulate("barrel", collisions=2, multiplicity=250, rate=400, noise=0, seed=4, on="cpu"), "cpu")


@pytest.mark.slow
def test_the_detectors_are_matched_rightly_and_the_combined_fit_gains(busy):
    found = reco.qa.performance(busy)
    figures = found.figures
    assert figures["its_tpc_efficiency"] > 0.97 and min(figures["trd_efficiency"], figures["tof_efficiency"]) > 0.87
    assert max(figures["its_tpc_wrong"], figures["trd_wrong"], figures["tof_wrong"]) < 0.02
    assert figures["d0_resolution"] < 0.045 and figures["pt_resolution"] < 0.8 * figures["pt_resolution_tpc"]
    assert found.pull_moments().width.between(0.85, 1.2).all() and (found.pull_moments()["mean"].abs() < 0.15).all()
    rate = found.rate("tof_efficiency", "eta")
    assert rate.passed.sum() / rate.total.sum() == pytest.approx(figures["tof_efficiency"])


def test_wrong_matches_are_counted_as_wrong(barrel_run, barrel_chain):
    """With every label on another row, nothing can be right."""
    frame = barrel_run.event.without()
    frame.truth = frame.truth._replace(trd=np.roll(frame.truth.trd, 40), tof=np.roll(frame.truth.tof, 7))
    figures = reco.qa.performance(barrel_chain.run(frame, "cpu")).figures
    assert (figures["trd_wrong"], figures["tof_wrong"], figures["trd_efficiency"], figures["tof_efficiency"]) == (1, 1, 0, 0)


@pytest.mark.slow
def test_velocities_and_species_are_the_true_ones(busy):
    true, tracks = reco.qa.match(busy).findable(0.5, "tof").query("tof and its_tpc"), busy.columns("tracks")
    p, mass = true.pt * np.cosh(true.eta), true.code.map(MASSES)
    excess = (tracks["beta"][true.track] * np.hypot(p, mass) / p - 1)[p > 1]
    assert abs(excess.median()) < 0.003 and excess.std() < 0.01  # 80 ps in 13 ns
    own = true.code.map({code: k for k, code in enumerate(MASSES)})
    for pulls in (tracks["n_sigma_tof"][true.track, own], tracks["n_sigma_dedx"][true.track, own]):
        assert abs(np.median(pulls)) < 0.5 and 0.6 < np.std(pulls[np.abs(pulls) < 5]) < 1.3
    for code in (211, 321, 2212):
        assert np.mean(tracks["species"][true.track[(true.code == code) & (p < 1.8)]] == code) > 0.9
    assert reco.qa.beta(busy).sum(flow=True) == np.sum(tracks["detectors"] & 9 == 9)


@pytest.mark.slow
def test_no_particle_reaches_the_tof_before_light_and_secondaries_find_their_hits(busy):
    frame = busy.event
    particles = reco.qa.match(busy).particles
    is_true = frame.truth.tof >= 0
    hits = ak.to_dataframe(frame.tof[is_true])
    true = particles.loc[frame.truth.tof[is_true]].reset_index()
    collision_z = true.collision.map(particles.query("origin == 0").groupby("collision").vz.first())
    light_time = np.sqrt(hits.x**2 + hits.y**2 + (hits.z - collision_z) ** 2) / 299.79
    flight_time = hits.bunch * frame.detector.bunch_spacing + hits.time - true.t0
    assert (flight_time - light_time).min() > -0.4  # ns: five times the resolution
    assert true.query("origin == 1 and trd and pt > 0.5").tof.mean() > 0.9


@pytest.mark.slow
def test_stiff_tracks_find_their_pad_wherever_they_cross_it(barrel_chain):
    rng = np.random.default_rng(0)
    muons = {"pt": 8, "eta": rng.uniform(-0.7, 0.7, 90), "phi": np.radians(20 * np.arange(90) + 10 + rng.uniform(-5, 5, 90))}
    frame = reco.simulate("barrel", muons=muons, noise=0, rate=500, on="cpu")
    particles = reco.qa.match(barrel_chain.run(frame, "cpu")).particles
    assert particles.tof[frame.truth.tof[frame.truth.tof >= 0]].mean() > 0.97


@pytest.mark.slow
def test_each_detector_sharpens_the_time(busy):
    true, tracks = reco.qa.match(busy).findable(0.2).query("its_tpc"), busy.columns("tracks")
    late, error = tracks["t0"][true.track] - true.t0, tracks["t0_error"][true.track]
    named = (true.trd | true.tof).to_numpy()
    assert (late[named] == 0).mean() > 0.99 and (error[named] == 0).all()
    unnamed = error > 0
    assert np.median(np.abs(late[unnamed])) < 100 and 0.6 < np.std(late[unnamed] / error[unnamed]) < 1.3
    assert np.median(np.abs(busy.columns("tpc_tracks")["t0"][true.track] - true.t0)) > 300
    collisions = true.groupby("collision")[["vz", "t0"]].first().sort_values("vz")
    vertices = pd.DataFrame(busy.columns("vertices")).sort_values("z")
    assert (
        vertices.z.tolist() == pytest.approx(collisions.vz.tolist(), abs=0.02) and vertices.t0.tolist() == collisions.t0.tolist()
    )


@pytest.mark.slow
def test_no_hit_or_track_is_used_twice_and_none_is_lost(busy):
    tracks = busy.columns("tracks")
    for name in ("tracklets", "tof_hit", "its_track", "tpc_track"):
        used = tracks[name][tracks[name] >= 0]
        assert len(set(used.tolist())) == len(used) > 100
        assert not name.endswith("track") or len(used) == len(busy[f"{name}s"])
    assert np.array_equal(busy["tracks"].has_trd.to_numpy(), (tracks["tracklets"] >= 0).sum(axis=1) >= 3)


@pytest.mark.slow
def test_a_soft_track_does_not_trust_two_inner_hits_and_a_stiff_one_does(barrel_chain):
    """The second layer is missing, and the hits of the first and the third lie 0.9 mm along the beam, as another's might."""
    frame = reco.simulate("barrel", muons={"pt": [0.2, 2], "eta": 0.3, "phi": [0.2, 2.3]}, noise=0, rate=500, on="cpu")
    cells = pd.DataFrame(frame.its.tables[tables.Cells])
    layer = frame.detector.its.layer_groups[cells.module]
    is_soft = frame.detector.its.centres[cells.module, 0] > 0
    cells["ch1"] += (30 * ((layer < 3) & is_soft)).astype(cells.ch1.dtype)
    run = barrel_chain.run(reco.read({"its": cells[layer != 1], "tpc": frame.tpc}, "barrel"), "cpu")
    soft, stiff = run["tracks"][run["tracks"].has_its & run["tracks"].has_tpc][np.argsort(run["tpc_tracks"].pt)]
    assert abs(run["its_tracks"].z0[soft.its_track]) > 0.7 and abs(soft.z0) < 3 * soft.covariance[1, 1] ** 0.5
    assert abs(stiff.z0) < 3 * stiff.covariance[1, 1] ** 0.5 < 0.15


def test_a_combined_fit_that_fails_leaves_the_helix_of_the_its(barrel_run, barrel_chain):
    run = barrel_chain.with_settings({"match_refit.max_chi2": 0, "identification.max_chi2": 0}).run(barrel_run.event, "cpu")
    tracks = run["tracks"][run["tracks"].has_its & run["tracks"].has_tpc]
    assert len(tracks) > 10 and tracks.pt.tolist() == run["its_tracks"].pt[tracks.its_track].tolist()


def test_a_match_with_a_precise_time_has_ten_votes(barrel_run, barrel_chain):
    run = barrel_chain.start(barrel_run.event, "cpu").until("match_vote_for_times")
    errors = run.columns("match_times")["t0_error"][run.columns("match_shortlists")["count"] > 0, 0]
    precise, others = np.sum(errors < 100), np.sum(errors >= 100)
    assert min(precise, others) > 0 and run.columns("time_votes")["count"].sum() == 10 * precise + others


def test_a_time_just_before_a_busy_slice_needs_the_votes_of_that_slice(barrel_run, barrel_chain):
    """Two tracks imply one time, late in the empty slice 0. Their partners lie in slices 0 and 1."""
    count = np.zeros(2 * 4096, int)
    count[[4090, 6000]] = 2, 5000
    given = {
        Shortlists: {"count": [1, 1], "start": [0, 1], "partner": [[0] * 5, [1] * 5], "chi2": np.ones((2, 5))},
        matching.MatchTimes: {"t0": np.full((2, 5), 21_970), "t0_error": np.full((2, 5), 100)},
        matching.TimeVotes: {"count": count, "start": np.cumsum(count) - count},
        ItsTrackSlices: {"time_slice": [0, 1]},
        TpcTracks: {name: values[:2] for name, values in barrel_run.columns(TpcTracks).items()},
        Readouts: barrel_chain.constants[Readouts],
    }
    chain = rk.Chain([rk.Processor("times", [matching.drop_lone_times])], inputs=list(given), products=[Shortlists])
    assert chain.run(given, "cpu").columns(Shortlists)["count"].tolist() == [1, 0]


def test_time_slices_give_what_the_silicon_chain_gives_for_each_alone(barrel_run):
    its = barrel_run.part("its")
    alone = reco.chain("its")
    own = {
        name: ITS_SETTINGS.get(name.partition(".")[0].rpartition("_")[2], {}).get(name.partition(".")[2])
        for name in alone.settings
    }
    alone = alone.with_settings({name: value for name, value in own.items() if value is not None})
    time = its.columns("cells")["time"]
    runs = [alone.run(barrel_run.event.its.with_cells(time == k), "cpu") for k in np.unique(time)]
    assert sum(len(run["vertices"]) > 0 for run in runs) > 1
    for column in ("pt", "chi2"):
        assert sorted(its.columns("tracks")[column]) == sorted(np.concatenate([run.columns("tracks")[column] for run in runs]))
    z = np.concatenate([run.columns("vertices")["z"] for run in runs])  # a frame's slices share one beam line
    assert sorted(its.columns("vertices")["z"]) == pytest.approx(sorted(z), abs=0.003)


def test_two_slices_with_the_same_collision_stay_apart(barrel_run, barrel_chain):
    cells = pd.DataFrame(barrel_run.columns("its_cells"))
    one = cells[cells.time == cells.time.mode()[0]].assign(time=0)
    once, twice = (
        barrel_chain.run(reco.read({"its": table}, "barrel"), "cpu") for table in (one, pd.concat([one, one.assign(time=5)]))
    )
    assert sorted(twice["tracks"].pt.tolist()) == sorted(once["tracks"].pt.tolist() * 2) != []
    assert twice["vertices"].z[0] == twice["vertices"].z[1]
    assert twice["vertices"].z.tolist() == pytest.approx(once["vertices"].z.tolist() * 2, abs=0.003)
    tracks, vertices = twice.columns("tracks"), twice.columns("vertices")
    attached = tracks["vertex"] >= 0
    assert attached.any() and np.array_equal(tracks["t0"][attached], vertices["t0"][tracks["vertex"][attached]])


def test_the_tpc_is_the_chain_that_it_is_alone(barrel_run, tpc_chain):
    assert barrel_run.part("tpc").digest() == tpc_chain.run(barrel_run.event.tpc, "cpu").digest()
    assert barrel_run["tpc_tracks"].hits.tolist() == barrel_run.part("tpc")["tracks"].hits.tolist()
    for name, message in (("trd", "Choose from: its, tpc"), ("tcp", "no part")):
        with pytest.raises(reco.RecoError, match=message):
            barrel_run.part(name)


@pytest.mark.slow
def test_the_same_bits_on_the_device_and_no_table_comes_back_early(barrel_run, barrel_chain, device):
    for _ in range(2 if device == "gpu" else 1):  # the second is a graph
        run = barrel_chain.run(barrel_run.event, device)
        assert run.digest() == barrel_run.digest()
        assert {transfer.reason for transfer in run.transfers if transfer.destination == "host"} == {"result"}


def test_the_same_bits_with_one_detector_on_the_device_and_rows_in_any_order(barrel_run, barrel_chain, device):
    frame, rng = barrel_run.event, np.random.default_rng(1)
    given = {"its": frame.its.tables[tables.Cells], "trd": frame.readings("trd"), "tof": frame.readings("tof")}
    shuffled = {name: pd.DataFrame(columns).sample(frac=1, random_state=rng) for name, columns in given.items()}
    on = {"*": "cpu", "match": device, "match_refit": "cpu", "tof": device}
    run = barrel_chain.run(reco.read(shuffled | {"tpc": frame.tpc}, "barrel"), on)
    assert run.digest() == barrel_run.digest()
    moved = {step.processor for step, place in zip(run.chain.steps, run.places, strict=True) if place.name == device}
    assert moved == {"match_ends", "match_tracks", "tof_hits", "tof_binning", "tof_matching"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lacks", "bits", "fullest"),
    [("its", 1, 14), ("tpc", 2, 1), ("trd", 4, 11), ("tof", 8, 7), ("its trd", 5, 10), ("trd tof", 12, 3)],
)
def test_a_frame_without_a_detector_gives_what_the_others_allow(barrel_run, barrel_chain, lacks, bits, fullest):
    run = barrel_chain.run(barrel_run.event.without(*lacks.split()), "cpu")
    tracks, whole = run.columns("tracks"), barrel_run.columns("tracks")
    assert set(tracks["missing"]) == {bits} and set(whole["missing"]) == {0} and not (tracks["detectors"] & bits).any()
    assert np.sum(tracks["detectors"] == fullest) > 0.9 * np.sum(whole["detectors"] & fullest == fullest) > 10
    judged = reco.qa.match(run)
    assert not judged.tracks[["trd_wrong", "tof_wrong"]].mean().gt(0.02).any()
    if "its" in lacks:  # the bunch crossing still tells the z
        true = judged.findable().query("tof and track >= 0")
        assert np.median(np.abs(tracks["z0"][true.track] - true.vz)) < 3 < np.median(np.abs(true.vz))


def test_a_frame_without_anything(barrel_chain, on):
    run = barrel_chain.run(reco.read({}, "barrel"), on)
    assert len(run["tracks"]) == len(run["vertices"]) == 0


@pytest.mark.slow
def test_a_lost_match_names_the_cut(barrel_run, barrel_chain):
    true = reco.qa.match(barrel_run).findable().query("its_tpc")
    run = barrel_chain.start(barrel_run.event, "cpu").finish()
    particle, chi2 = int(true.index[0]), barrel_run.columns("tracks")["match_chi2"][true.track.iloc[0]]
    assert reco.qa.why_lost(run, particle).kernel is None
    verdict = reco.qa.why_lost(run.change({"match_tracks.max_chi2": 0}), particle)
    assert (verdict.kernel, verdict.cut, verdict.value) == ("match_shortlist_exits", "match_tracks.max_chi2", pytest.approx(chi2))
    run.change({f"its_{name}association.min_quality": 1e9 for name in ("", "soft_", "displaced_")})
    assert reco.qa.why_lost(run, particle).cut.startswith("its_")
    found = loss_analysis(barrel_run)
    assert all(found.why_lost(int(lost)).kernel for lost in found.matches.particles.query("not its_tpc").index[::15])


class Radii(rk.Table, rows=tables.Hits):
    r = rk.column(np.float32, "The distance from the beam.")


@rk.kernel(over=tables.Hits)
def measure_radii(i: int, hits: tables.Hits, radii: rk.Out[Radii]) -> None:
    radii.r[i] = rk.hypot(hits.x[i], hits.y[i])


@pytest.mark.parametrize(("after", "low", "high"), [("its_hits", 20, 400), ("trd_hits", 3000, 3700), ("tof_hits", 3775, 3850)])
def test_a_kernel_of_your_own_sees_the_detector_where_it_stands(barrel_run, barrel_chain, after, low, high):
    radii = barrel_chain.insert(measure_radii, after=after).only("radii").run(barrel_run.event, "cpu").columns("radii")["r"]
    assert len(radii) == len(barrel_run[after]) and low < radii.min() and radii.max() < high


def test_replacing_a_kernel_touches_one_detector(barrel_chain):
    from reco.tracking.first_comer import claim_hits_first_comer

    chain = barrel_chain.replace("trd_claim_hits", claim_hits_first_comer)
    assert {step.scope for step in chain.steps if step.kernel is claim_hits_first_comer} == {"trd"}
    assert {step.kernel for step in chain.find("trd_claim_hits")} == {claim_hits_first_comer}


def test_a_scopes_tables_survive_pickling():
    assert pickle.loads(pickle.dumps(reco.barrel.TpcTracks)) is reco.barrel.TpcTracks


@pytest.mark.slow
def test_the_barrels_own_kernels_and_those_of_beam_and_vertices_pass_the_check(barrel_chain, barrel_run):
    own = ["match_ends", "match_tracks", "match_refit", "trd_following", "tof_matching", "identification", "collisions"]
    processors = ["its_beam", "its_beam_fit", "its_vertices", *own]
    report = reco.check(barrel_chain, barrel_run.event, processors, seconds=0.01)
    assert report.ok, report
    assert len(report.traced) == sum(step.kernel.compiled for step in barrel_chain.steps if step.processor in processors)
    assert all(report.traced[name][0] > 0 for name in ("its_fit_vertices", "trd_cross_trd", "tof_measure_velocity"))


@pytest.mark.slow
def test_a_barrel_measures_its_beam(barrel_chain):
    frame = reco.simulate("barrel", collisions=2, multiplicity=20, noise=0, seed=1, beam=(2, -1), on="cpu")
    run = barrel_chain.run(frame, "cpu")
    assert run["vertices"].x.tolist() == pytest.approx([2, 2], abs=0.06)
    assert (run["beam"].x[0], run["beam"].y[0]) == pytest.approx((2, -1), abs=0.15)
    assert reco.qa.performance(run).figures["its_tpc_efficiency"] > 0.9
