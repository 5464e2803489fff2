"""The TPC's chain against truth, ALICE's own tracks, and itself on other places."""

import functools

import numpy as np
import pandas as pd
import pytest
from hardware import GPU

import reco
from reco import kernels as rk
from reco.engine.event import Event
from reco.qa.questions import loss_analysis
from reco.tpc.event import TimeFrame
from reco.tpc.loopers import LegJoins
from reco.tpc.seeds import Tracklets
from reco.tpc.segments import Segments
from reco.tpc.simulation import frame_of, simulation_chain, simulation_input
from reco.tpc.simulation.particles import Particles


def muons(seed=1, **given):
    return reco.simulate("tpc", muons=given, noise=0, rate=500, seed=seed, on="cpu")


@functools.cache
def only_noise(noise):
    return reco.simulate("tpc", collisions=0, noise=noise, on="cpu")


@functools.cache
def one_muon(seed=1):
    return muons(seed, pt=0.5, eta=0.2, phi=0.32)


@pytest.fixture(scope="module")
def busy(tpc_chain):
    """One collision fills the gas about a third as much as Pb-Pb at 50 kHz does."""
    return tpc_chain.run(reco.simulate("tpc", collisions=1, multiplicity=700, rate=500, seed=5, on="cpu"), "cpu")


def test_the_geometry_is_alices():
    pads = reco.chain("tpc").detector.rows["pads"]
    assert (len(pads), pads.sum(), pads[0], pads[-1]) == (152, 14_560, 66, 138)
    assert reco.chain("tpc-run1").detector.rows["x"][[0, 63, 127, 158]].tolist() == [852.25, 1351, 1993.5, 2458.5]


@pytest.mark.slow
def test_primaries_are_found_and_fitted(busy):
    found = reco.qa.performance(busy)
    assert found.figures["efficiency"] > 0.98 and found.figures["fake_rate"] < 0.02 and found.figures["clone_rate"] < 0.03
    assert found.figures["pt_resolution"] < 0.015 and found.figures["dedx_resolution"] < 0.08
    assert found.pull_moments().width.between(0.8, 1.25).all() and (found.pull_moments()["mean"].abs() < 0.15).all()
    assert found.tables["fitted"].dedx_ratio.median() == pytest.approx(1, abs=0.05)


@pytest.mark.slow
def test_slow_kaons_and_protons_are_fitted_with_their_own_mass(busy):
    slow = reco.qa.match(busy).findable().query("track >= 0 and pt < 0.4 and code != 11")
    true = slow.code.map({211: 0.13957, 321: 0.49368, 2212: 0.93827})
    right = np.isclose(busy.columns("tracks")["fit_mass"][slow.track], true)
    assert right.mean() > 0.95 and right[slow.code != 211].mean() > 0.7


def test_tracks_find_their_collisions_time(tpc_run):
    found, tracks = reco.qa.match(tpc_run).findable().query("track >= 0"), tpc_run.columns("tracks")
    t0, low, high = (tracks[name][found.track] for name in ("t0", "t0_min", "t0_max"))
    assert found.t0.nunique() == 2 and np.all((low <= t0) & (t0 <= high))
    assert np.mean((low - 500 < found.t0) & (found.t0 < high + 500)) > 0.98
    assert np.median(np.abs(t0 - found.t0 + tracks["side"][found.track] * found.vz / 0.0258)[low < high]) < 150  # ns


@pytest.mark.slow
def test_sharing_is_limited_and_every_listed_hit_has_an_owner(busy):
    listed, owner = busy.columns("track_hits")["hit"], busy.columns("assignments")["track"]
    track = np.repeat(np.arange(len(busy["tracks"])), busy.columns("tracks")["n_hits"])
    assert 0 < np.mean(owner[listed] != track) < 0.05
    assert set(zip(track, listed, strict=True)) >= set(zip(owner[owner >= 0], np.flatnonzero(owner >= 0), strict=True))


@pytest.mark.slow
def test_a_clean_muon_anywhere_is_exactly_one_track(tpc_chain):
    """Among them are those along a sector's edge, across phi = pi and through the central electrode."""
    rng, n = np.random.default_rng(2), 240
    given = {"pt": 0.2 * 50 ** rng.random(n), "eta": rng.uniform(-0.9, 0.9, n), "phi": np.arange(n) * 2 * np.pi / n}
    given |= {"q": rng.choice([-1, 1], n), "z0": rng.choice([-150, 0, 150], n)}
    given["eta"][::4] = -given["z0"][::4] / rng.uniform(1000, 2300, n // 4)
    run = tpc_chain.run(muons(**given), "cpu")
    particles, _, tracks = reco.qa.match(run)
    seen = particles[particles.clusters >= 70]
    assert len(seen) > 0.95 * n and (tracks.particle.value_counts()[seen.index] == 1).all() and (seen.track >= 0).all()
    fitted = run["tracks"][seen.track.to_numpy()]
    crossing = np.asarray(fitted.t0_min == fitted.t0_max)
    assert crossing.sum() > 25 and np.abs(fitted.z0 - seen.vz.to_numpy())[crossing].to_numpy().mean() < 5
    assert reco.qa.pulls(run).loc[seen.track[crossing]].std().between(0.6, 1.5).all()


def test_a_loopers_legs_are_one_track(tpc_chain):
    run = tpc_chain.run(muons(pt=[0.13, 0.15], eta=[0.1, -0.12], phi=[0.3, 2], q=[1, -1]), "cpu")
    tracks = run["tracks"][np.argsort(-run["tracks"].n_hits.to_numpy())[:2]]
    assert sorted(tracks.pt * tracks.q) == pytest.approx([-0.15, 0.13], rel=0.05) and all(legs[-1] >= 2 for legs in tracks.legs)


@rk.kernel(over=Segments)
def share_hits_among_legs(i: int, segments: Segments, legs: LegJoins, tracklets: rk.InOut[Tracklets]) -> None:
    """In row 10 each leg takes the first leg's hit, in row 11 the second's, and in row 12 the third's."""
    if legs.previous[i] >= 0 or legs.next[i] < 0 or legs.next[legs.next[i]] < 0:
        return
    three = segments.tracklet[i], segments.tracklet[legs.next[i]], segments.tracklet[legs.next[legs.next[i]]]
    for winner in range(3):
        for borrower in range(3):
            tracklets.hit[three[borrower], 10 + winner] = tracklets.hit[three[winner], 10 + winner]


def test_a_looper_lists_once_the_clusters_that_its_legs_share(tpc_chain):
    frame = muons(pt=0.15, eta=-0.12, phi=2, q=-1)
    chains = tpc_chain, tpc_chain.insert(share_hits_among_legs, after="loopers")
    apart, shared = (chain.start(frame, "cpu").until("collecting").columns("merged_hits")["hit"] for chain in chains)
    assert len(set(shared)) == len(shared) == len(apart) - 6


@pytest.mark.slow
@pytest.mark.parametrize(("eta", "z0"), [(0.25, 20), (-0.02, 500), (-0.025, 90)], ids=["away", "towards", "across"])
def test_a_slow_kaon_is_fitted_on_its_way_out_wherever_the_central_electrode_lies(tpc_chain, eta, z0):
    given = {"pt": np.linspace(0.205, 0.225, 12), "eta": eta, "phi": np.arange(12) * np.pi / 6, "z0": z0}
    detector = tpc_chain.detector
    tables = simulation_input(detector, np.random.default_rng(1), 0, given, 0, "pp", 500, "cpu")
    tables[Particles]["code"] = np.full(12, 321)
    simulated = simulation_chain(detector, from_collisions=False).run(Event(tables), "cpu")
    run = tpc_chain.run(frame_of(simulated, simulated.columns(Particles), detector, 0), "cpu")
    kaons = reco.qa.match(run).particles.query("track >= 0")
    tracks = run["tracks"][kaons.track.to_numpy()]
    assert tracks.q.tolist() == kaons.q.tolist() and sum(legs[-1] > 0 for legs in tracks.legs) >= 9


def test_a_stray_hit_beyond_the_pads_does_not_rule_out_a_tracks_time(tpc_chain):
    """Without its last 60 mm, the muon is that of a later collision. Its very last row stays, as the stray hit."""
    frame = muons(pt=2, eta=1.2, phi=0.2)
    later = frame.truth.particles["t0"][0] + 60 / frame.detector.velocity
    digits = frame.digits
    digits = digits[(digits.time * frame.detector.time_bin > later + 400) | (digits.row == max(digits.row) - 1)]
    run = tpc_chain.run(TimeFrame({name: digits[name] for name in digits.fields}, frame.detector), "cpu")
    (track,) = run["tracks"]
    assert run.columns("hits")["pad_row"][track.hits[-1]] == max(digits.row) and track.t0_max > later


def test_a_track_with_a_gap_is_merged(tpc_chain):
    frame = muons(pt=0.6, eta=0.4, phi=0.1)
    digits = frame.digits[(frame.digits.row < 60) | (frame.digits.row > 85)]
    run = tpc_chain.start(TimeFrame({name: digits[name] for name in digits.fields}, frame.detector), "cpu").finish()
    assert len(run["segments"]) == 2 and run["tracks"].pt.tolist() == [pytest.approx(0.6, rel=0.03)]


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 1])
def test_a_frame_without_tracks_gives_empty_tables(noise, tpc_chain, tpc_run, on):
    run = tpc_chain.run(only_noise(noise), on)
    assert len(run["tracks"]) == 0 and run["tracks"].type.content == tpc_run["tracks"].type.content
    assert (len(run.event.digits) > 0) == bool(noise)


@pytest.mark.slow
def test_every_table_is_the_same_on_a_device(tpc_chain, frame, device):
    assert reco.compare(tpc_chain, frame, "cpu", device).identical


@pytest.mark.slow
def test_the_kernels_that_share_rows_pass_their_own_check(tpc_chain):
    """Those with a Kalman filter take a minute to check. Their arithmetic is checked in their PTX, their order on `emulated`."""
    processors = ["charge_map", "ordering", "grid", "association"]
    kernels = ["claim_digits", "pick_seeds", "bin_segments", "join_segments", "count_merged_hits", "list_kept_hits"]
    report = reco.check(tpc_chain, muons(pt=[0.5, 2.0], eta=0.2, phi=0.32), processors + kernels, seconds=0.01)
    assert report.ok, report
    traced = {name for name, (threads, _) in report.traced.items() if threads > 0}
    assert traced >= {*kernels, "mark_pads", "sort_clusters", "fill_cells", "claim_hits"}


@pytest.mark.slow
def test_a_hand_over_changes_nothing(tpc_chain, frame, tpc_run, device):
    for first in (0, 1):
        rules = {step.label: ("cpu:1", device)[(step.index + first) % 2] for step in tpc_chain.steps}
        assert tpc_chain.run(frame, rules).digest() == tpc_run.digest()


@pytest.mark.slow
def test_shuffled_and_repeated_digits_change_nothing(tpc_chain, frame, tpc_run, on):
    digits = pd.DataFrame(frame.tables[reco.tpc.Digits])
    weaker = digits.iloc[::7].assign(adc=lambda table: table.adc - 1)
    mixed = TimeFrame(dict(pd.concat([digits, weaker]).sample(frac=1, random_state=1)), frame.detector, bins=frame.bins)
    assert [tpc_chain.run(mixed, on).digest() for _ in range(3)] == [tpc_run.digest()] * 3


def test_a_late_collision_gives_the_same_tracks(tpc_chain, frame, tpc_run):
    digits = dict(frame.tables[reco.tpc.Digits])
    late = tpc_chain.run(TimeFrame(digits | {"time": digits["time"] + 14_400}, frame.detector), "cpu")
    early, late = (np.sort(run.columns("tracks")["pt"][run.columns("tracks")["n_hits"] > 70]) for run in (tpc_run, late))
    assert len(late) == pytest.approx(len(early), abs=2) and np.median(late) == pytest.approx(np.median(early), rel=0.02)


@pytest.mark.slow
def test_equal_tracklets_are_decided_by_their_rows_and_the_first_comer_is_not(tpc_chain, frame):
    @rk.kernel(over=reco.tpc.Tracklets)
    def count_only_hits(i: int, tracklets: rk.InOut[reco.tpc.Tracklets]) -> None:
        tracklets.quality[i] = float(tracklets.n_hits[i] // 8)

    run = tpc_chain.insert(count_only_hits, before="association").start(frame, "emulated").until("association")
    tracklets, bidding = run.columns("tracklets"), run.columns("bids")["bid"] > -(2**63)
    rows, places = np.nonzero((tracklets["hit"] >= 0) & bidding[:, None])
    bids = pd.DataFrame({"hit": tracklets["hit"][rows, places], "quality": tracklets["quality"][rows], "row": rows})
    best = bids.sort_values(["quality", "row"], ascending=[False, True]).drop_duplicates("hit")
    assert bids.merge(best[["hit", "quality"]]).hit.duplicated().any()
    assert np.array_equal(run.columns("claims")["best_bid"][best.hit], run.columns("bids")["bid"][best.row])
    careless = reco.chain(frame.detector, association="first-comer")
    assert careless.run(frame, "emulated").digest() != careless.run(frame, "emulated:1").digest()


def test_degenerate_points_give_no_nan(on):
    x = np.repeat(reco.chain("tpc-run1").detector.rows["x"], 2)
    turn = np.exp(1j * np.pi / 18)  # straight through the middle of a sector, each point twice; and a line along the beam
    xy, z = np.append(x, np.full(200, x[40])) * turn, np.append(0 * x, np.arange(200.0))
    event = reco.read({"x": xy.real, "y": xy.imag, "z": z}, detector="tpc-run1")
    tracks = reco.chain(event.detector).run(event, on).columns("tracks")
    assert tracks["pt"].max() > 1000 and all(np.isfinite(values).all() for values in tracks.values())


def test_charges_in_16_bits_give_nearly_the_same_dedx(frame, tpc_run):
    short, full = reco.chain(frame.detector, charge_bits=16).run(frame, "cpu")["tracks"].dedx, tpc_run["tracks"].dedx
    assert 0 < np.abs(short - full).to_numpy().max() < 0.002


def test_dedx_is_the_truncated_mean(tpc_run):
    merged, listed, hits = (tpc_run.columns(name) for name in ("merged_tracks", "merged_hits", "hits"))
    for track in range(0, len(merged["start"]), 9):
        rows = merged["start"][track] + np.arange(merged["first_leg"][track])
        hit, path = listed["hit"][rows], tpc_run.columns("outward_predictions")["path"][rows]
        used = (path > 0) & (hits["flags"][hit] & 4 == 0)
        excess = 1 + np.where(hits["flags"][hit] & 3, 800, 100) * hits["crowding"][hit]
        charges = np.sort((hits["charge"][hit] + 12.0)[used] ** 0.9 / (4.0 * excess * path)[used])
        expected = charges[int(len(charges) * 2 / 128) : int(len(charges) * np.float32(0.55))].mean()
        assert tpc_run.columns("ionisation")["dedx"][track] == pytest.approx(expected, rel=1e-5)


def test_alices_own_tracks_are_found(data):
    reference, found = pd.read_csv(data("alice/reference-tracks.csv")), 0
    for name, theirs in reference.groupby("event"):
        event = reco.read(data(f"alice/{name}-points.csv.gz"), detector="tpc-run1", field=-0.5)
        ours = reco.chain(event.detector).run(event).columns("tracks")
        for track in theirs.itertuples():
            turn = np.angle(np.exp(1j * (ours["phi"] - track.phi)))
            close = (np.abs(ours["pt"] / track.pt - 1) < 0.1) & (np.abs(ours["eta"] - track.eta) < 0.05) & (np.abs(turn) < 0.05)
            found += np.any(close & (ours["q"] == track.q))
    assert len(reference) == 71 and found >= 64


@pytest.mark.parametrize(
    "setting, value, kernel",
    [
        ("linking.min_chain", 80, "find_start_hits"),
        ("association.min_hits", 159, "sum_clusters"),
        ("segments.min_evidence", 1e4, "fit_segments"),
    ],
)
def test_why_lost_names_the_kernel_and_the_cut(setting, value, kernel, tpc_chain):
    verdict = reco.qa.why_lost(tpc_chain.with_settings({setting: value}).start(one_muon(), "cpu").finish(), 0)
    assert (verdict.kernel, verdict.cut, verdict.threshold) == (kernel, setting, value) and verdict.value < value


def test_every_particle_and_cluster_has_an_explanation(tpc_run):
    asked = loss_analysis(tpc_run)
    particles = asked.matches.particles
    assert [asked.why_lost(i).kernel is None for i in particles.index] == (particles.track >= 0).tolist()
    contest = reco.qa.why_assigned(tpc_run, int(tpc_run["tracks"].hits[5][3]))
    assert contest.track == 5 and contest.bids.outcome.iloc[0] == "won it"


@pytest.mark.slow
@pytest.mark.parametrize("place", ["cpu:1", GPU])  # compiling it for `emulated` would take longer than all these tests
def test_the_simulation_is_the_same_everywhere(frame, place):
    again = reco.simulate("tpc", collisions=2, multiplicity=15, seed=3, on=place)
    assert all(np.array_equal(again.digits[name], frame.digits[name]) for name in frame.digits.fields)
    assert np.array_equal(again.truth.labels, frame.truth.labels)


def test_the_simulation_follows_its_seed():
    assert len(one_muon(seed=2).digits) != len(one_muon().digits)


@pytest.mark.slow
def test_simulated_noise_and_diffusion_are_as_described(tpc_chain):
    quiet = only_noise(1)
    assert len(quiet.digits) / (36 * 14_560 * quiet.bins) == pytest.approx(0.00135, rel=0.02)
    for z0, drift in ((2300, 200), (100, 2400)):
        run = tpc_chain.run(muons(pt=50, phi=np.pi / 18 + np.arange(18) * np.pi / 9, z0=z0), "cpu")
        outer = run["clusters"][(run["clusters"].row > 63) & (run["clusters"].q_tot > 300)]
        assert np.mean(outer.sigma_pad / 32) == pytest.approx(np.sqrt(0.0661**2 * drift / 6**2 + 1 / 6), rel=0.15)
