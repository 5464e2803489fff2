"""Decays in the simulators against relativity, V0s against truth, and the parts for users' tracks against float64 helices."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

import reco
from reco import tables
from reco.plot.events import scene_of
from reco.qa.pulls import true_perigee
from reco.silicon.simulation.transport import along_helix

MASSES = {211: 0.13957, 2212: 0.93827, 310: 0.49761, 3122: 1.11568}
LIFETIMES = {310: 26.84, 3122: 78.5}
FIELD = 2.0
ERRORS = np.array([0.03, 0.05, 1e-3, 1e-3, 0.01])


@pytest.fixture(scope="module")
def silicon_run():
    return reco.chain("silicon", v0s=True).start(reco.simulate(collisions=5, decays=90, seed=2), "cpu").finish()


@pytest.fixture(scope="module")
def barrel_v0_run():
    """Two collisions, so that a daughter in the TPC alone has two times to choose from."""
    frame = reco.simulate("barrel", collisions=2, multiplicity=15, decays=100, noise=0, rate=200, beam=(1, -1), seed=2, on="cpu")
    return reco.chain("barrel", v0s=True).start(frame, "cpu").finish()


@pytest.fixture(scope="module", params=["silicon_run", pytest.param("barrel_v0_run", marks=pytest.mark.slow)])
def run(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def found(run):
    return reco.qa.v0_performance(run)


def test_simulated_daughters_add_up_to_a_mother_from_a_collision(run):
    particles = reco.qa.match(run).particles
    particles["p"] = list(
        particles.pt.to_numpy(float)[:, None] * np.c_[np.cos(particles.phi), np.sin(particles.phi), np.sinh(particles.eta)]
    )
    positive, negative = (particles.query(f"decay >= 0 and q == {q}").set_index("decay").sort_index() for q in (1, -1))
    assert positive.index.equals(negative.index) and set(positive.mother) == {310, 3122, -3122}
    assert (positive.species == 2212).equals(positive.mother == 3122) and (negative.species == 2212).equals(
        positive.mother == -3122
    )
    momenta = [np.stack(side.p) for side in (positive, negative)]
    energy = sum(
        np.hypot(np.linalg.norm(p, axis=1), side.species.map(MASSES))
        for p, side in zip(momenta, (positive, negative), strict=True)
    )
    total = sum(momenta)
    mass = positive.mother.abs().map(MASSES)
    assert np.sqrt(energy**2 - (total**2).sum(axis=1)).to_numpy() == pytest.approx(mass.to_numpy(), abs=1e-4)

    beam = run["beam"][0]
    flight = (positive.vx - beam.x) * total[:, 0] + (positive.vy - beam.y) * total[:, 1]
    proper_length = flight * mass / (total[:, :2] ** 2).sum(axis=1)
    assert (proper_length / positive.mother.abs().map(LIFETIMES)).mean() == pytest.approx(1, abs=0.2)
    sideways = ((positive.vy - beam.y) * total[:, 0] - (positive.vx - beam.x) * total[:, 1]) / np.hypot(*total[:, :2].T)
    assert sideways.abs().max() < 0.15


def test_decays_are_found_with_their_masses_and_positions(run, found):
    assert found.figures["efficiency"] > 0.8 and found.decays.reconstructed.sum() > 100
    assert found.figures["k0s_peak"] == pytest.approx(MASSES[310], abs=0.0015)
    for name in ("lambda", "antilambda"):
        assert found.figures[f"{name}_peak"] == pytest.approx(MASSES[3122], abs=0.0015)
    true = found.v0s.loc[0].query("decay >= 0")
    decays = found.decays.loc[0].loc[true.decay]
    gaps = true[["x", "y", "z"]].to_numpy() - decays[["vx", "vy", "vz"]].to_numpy()
    chi2 = np.einsum("ni,nij,nj->n", gaps, np.linalg.inv(run.columns("v0s")["covariance"][true.index].astype(float)), gaps)
    assert 1.5 < np.median(chi2) < 3.5  # 2.37 for three degrees of freedom
    assert np.quantile(true.query("mother == 310").qt, 0.9) == pytest.approx(0.206, abs=0.008)
    assert (np.sign(true.query("mother != 310").alpha) == np.sign(true.query("mother != 310").mother)).mean() > 0.95


def test_a_pair_of_opposite_tracks_makes_at_most_one_v0(run):
    daughters = run.columns("v0s")["daughters"]
    assert len(np.unique(daughters, axis=0)) == len(daughters)
    has_repeats = np.count_nonzero(run.columns("v0_candidates")["hypothesis"]) > len(daughters)
    assert has_repeats == ("its_tracks" in run)  # at several times
    assert (run.columns("tracks")["q"][daughters] == [1, -1]).mean() == 1


@pytest.mark.slow
def test_daughters_in_the_tpc_alone_find_their_collision(barrel_v0_run):
    found = reco.qa.v0_performance(barrel_v0_run)
    true = found.v0s.loc[0].query("decay >= 0")
    its_track = barrel_v0_run.columns("tracks")["its_track"]
    late = true[(its_track[true.positive] < 0) & (its_track[true.negative] < 0)]
    t0 = reco.qa.match(barrel_v0_run).particles.groupby("decay").t0.first()[late.decay]
    assert len(late) > 10 and np.mean(np.abs(barrel_v0_run.columns("vertices")["t0"][late.vertex] - t0) < 200) > 0.9


def test_the_plots_and_the_display(run, found):
    v0s = run["v0s"]
    assert reco.qa.v0_mass([run, run], "lambda", where="pt > 1").sum(flow=True) == 2 * ak.sum(v0s.pt > 1)
    assert reco.qa.armenteros(run).sum(flow=True) == len(v0s)
    rate = found.efficiency(bins=[0, 1e5])
    assert rate.values()[0] == pytest.approx(found.figures["efficiency"])
    assert [
        len(figure.axes) for figure in (reco.plot.v0_mass(run), reco.plot.armenteros(run), reco.plot.v0_efficiency(found))
    ] == [3, 2, 2]
    marks = {mark.shape: mark for mark in scene_of(run, "xy", 0.0, None, None).marks if mark.table == "v0s"}
    assert marks["points"].xyz[:, 0].tolist() == v0s.x[marks["points"].rows].tolist() != []


def test_the_v0s_follow_a_dropping_of_tracks(silicon_run):
    def is_soft(i: int, tracks: tables.Tracks) -> bool:
        return tracks.pt[i] < 0.3

    run = reco.drop_tracks(silicon_run.chain, is_soft).run(silicon_run.event, "cpu")
    daughters = run["tracks"][run["v0s"].daughters]
    assert len(daughters) > 20 and ak.all(daughters.q == np.array([[1, -1]]))


def test_without_tracks_there_are_no_v0s_and_without_the_option_a_clear_error(silicon_run, finished):
    assert len(silicon_run.chain.run(reco.simulate(collisions=0), "cpu")["v0s"]) == 0
    for call, message in (
        (lambda: reco.plot.v0_mass(finished), "v0s=True"),
        (lambda: reco.qa.v0_mass(silicon_run, "xi"), "k0s"),
        (lambda: reco.qa.v0_mass(silicon_run, where="cos > 1"), "cos_pointing"),
        (lambda: reco.chain("tpc", v0s=True), "does not apply"),
        (lambda: reco.simulate(decays=-1), "decays must be"),
    ):
        with pytest.raises(reco.RecoError, match=message):
            call()


def tracks_from(vertex, count, rng, smear=1.0):
    true = pd.DataFrame({"pt": rng.uniform(0.3, 3, count), "eta": rng.uniform(-1, 1, count), "q": (-1) ** np.arange(count)})
    true = true.assign(
        phi=np.arctan2(vertex[1], vertex[0]) + rng.uniform(-0.6, 0.6, count), vx=vertex[0], vy=vertex[1], vz=vertex[2]
    )
    exact = np.c_[(*true_perigee(true, FIELD), np.sinh(true.eta), true.q / true.pt)]
    d0, z0, phi, cot, q_over_pt = (exact + smear * ERRORS * rng.standard_normal((count, 5))).T
    tracks = {"pt": 1 / abs(q_over_pt), "eta": np.arcsinh(cot), "phi": phi, "q": true.q.to_numpy(), "d0": d0, "z0": z0}
    return tracks | {"covariance": np.tile(np.diag(ERRORS**2), (count, 1, 1))}, true


def parameters_of(tracks):
    return np.c_[tracks["d0"], tracks["z0"], tracks["phi"], np.sinh(tracks["eta"]), tracks["q"] / tracks["pt"]]


def test_propagation_follows_the_helix(on):
    tracks, true = tracks_from((30.0, -20.0, 7.0), 20, np.random.default_rng(1), smear=0)
    there = reco.propagate(tracks, field=FIELD, point=(30, -20, 5), on=on)
    assert np.c_[there.d, there.dz, there.phi] == pytest.approx(np.c_[0 * true.phi, 2 + 0 * true.phi, true.phi], abs=1e-4)

    far = reco.propagate(pd.DataFrame({**tracks, "covariance": list(tracks["covariance"])}), field=FIELD, radius=1500, on=on)
    reaches = true.pt.to_numpy() > 0.47
    assert far.ok.tolist() == reaches.tolist() and not reaches.all()
    start = np.c_[-tracks["d0"] * np.sin(tracks["phi"]), tracks["d0"] * np.cos(tracks["phi"]), tracks["z0"]]
    momentum = tracks["pt"][:, None] * np.c_[np.cos(tracks["phi"]), np.sin(tracks["phi"]), np.sinh(tracks["eta"])]
    curvature = -0.299792458e-3 * FIELD * tracks["q"] / tracks["pt"]
    end, turned = along_helix(start, momentum, curvature, far.length.to_numpy() / np.cosh(tracks["eta"]))
    assert np.c_[far.x, far.y, far.z][reaches] == pytest.approx(end[reaches], abs=0.01)
    assert np.c_[far.px, far.py, far.pz][reaches] == pytest.approx(turned[reaches], abs=1e-4)
    assert np.hypot(*end[reaches, :2].T) == pytest.approx(1500, abs=0.01)


@pytest.mark.parametrize("count", [2, 7])
def test_a_vertex_is_the_least_squares_one(count):
    vertex = np.array([40.0, 25.0, -10.0])
    tracks, true = tracks_from(vertex, count, np.random.default_rng(count))

    def pulls(unknowns):
        phi, cot, q_over_pt = unknowns[3:].reshape(3, count)
        helices = true.assign(vx=unknowns[0], vy=unknowns[1], vz=unknowns[2], phi=phi, eta=np.arcsinh(cot), pt=1 / abs(q_over_pt))
        return ((np.c_[(*true_perigee(helices, FIELD), cot, q_over_pt)] - parameters_of(tracks)) / ERRORS).ravel()

    best = least_squares(pulls, np.r_[vertex, true.phi, np.sinh(true.eta), true.q / true.pt], x_scale="jac")
    fitted = reco.fit_vertex(tracks, field=FIELD, on="cpu")
    assert (fitted.ok, fitted.ndf) == (1, 2 * count - 3)
    assert [fitted.x, fitted.y, fitted.z] == pytest.approx(best.x[:3], abs=2e-3)
    assert fitted.chi2 == pytest.approx(2 * best.cost, abs=0.02)
    assert fitted.covariance.to_numpy() == pytest.approx(np.linalg.inv(best.jac.T @ best.jac)[:3, :3], rel=0.03, abs=1e-5)
    assert np.arctan2(fitted.track_py, fitted.track_px).tolist() == pytest.approx(best.x[3 : 3 + count], abs=2e-5)


def test_each_list_of_tracks_gets_a_vertex_or_says_that_it_has_none():
    tracks = ak.Array(tracks_from((40.0, 25.0, -10.0), 6, np.random.default_rng(0))[0])
    vertices = reco.fit_vertex(ak.unflatten(tracks, [3, 1, 0, 2]), field=FIELD, on="cpu")
    assert vertices.ok.tolist() == [1, 0, 0, 1] and vertices.x.tolist() == pytest.approx([40, 0, 0, 40], abs=0.5)
    assert reco.fit_vertex(tracks, field=FIELD, start=(0, 0, 0), on="cpu").x == pytest.approx(40, abs=0.3)
    assert len(reco.propagate(tracks[:0], field=FIELD, radius=50, on="cpu")) == 0


def test_wrong_tracks_and_targets_are_refused():
    tracks, _ = tracks_from((4.0, 2.0, 0.0), 3, np.random.default_rng(0))
    plain = {name: values for name, values in tracks.items() if name != "covariance"}
    for call, message in (
        (lambda: reco.propagate(tracks, field=2), "either point"),
        (lambda: reco.propagate(tracks, field=2, radius=-1), "above 0"),
        (lambda: reco.propagate(tracks, field=2, point=(1, 2)), r"\(x, y, z\)"),
        (lambda: reco.propagate(tracks, field=0, radius=1), "field"),
        (lambda: reco.propagate({"pt": [1.0]}, field=2, radius=1), "lack eta"),
        (lambda: reco.propagate(tracks | {"pt": [1, 0, 1]}, field=2, radius=1), "row 1"),
        (lambda: reco.propagate(tracks | {"pt": [1, 1]}, field=2, radius=1), "one length"),
        (lambda: reco.propagate(3, field=2, radius=1), "Awkward array"),
        (lambda: reco.fit_vertex(plain, field=2), "covariance"),
        (lambda: reco.fit_vertex(plain | {"covariance": np.ones((3, 4, 4))}, field=2), "5 x 5"),
    ):
        with pytest.raises(reco.RecoError, match=message):
            call()


@pytest.mark.slow
def test_the_barrels_fit_leaves_out_a_lone_inner_hit(barrel_v0_run):
    tracks, its, tpc = (barrel_v0_run[name] for name in ("tracks", "its_tracks", "tpc_tracks"))
    tracks = tracks[tracks.has_its & tracks.has_tpc]
    hits = its.hits[tracks.its_track]
    layers = ak.unflatten(barrel_v0_run["its_hits"].layer[ak.flatten(hits)], ak.num(hits))
    is_lone = (ak.sum(layers < 3, axis=1) == 1) & (ak.num(hits) > 3)
    fitted_hits = (tracks.ndf - tpc.ndf[tracks.tpc_track] + 1) // 2
    assert ak.sum(is_lone) > 3 and fitted_hits[is_lone].tolist() == (ak.num(hits)[is_lone] - 1).tolist()
    assert ak.mean((fitted_hits == ak.num(hits))[~is_lone]) > 0.93
