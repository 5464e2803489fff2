"""Following, passes, smoothing, the alternatives, and the figures that must not slip."""

import numpy as np
import pandas as pd
import pytest

import reco
from reco import kernels as rk
from reco import tables
from reco.io.resources import shipped


@pytest.fixture(scope="module")
def crowded_run(chain, crowded):
    return chain.start(crowded, "cpu").finish()


def test_the_figures_on_a_seeded_sample(crowded_run):
    found = reco.qa.performance(crowded_run)
    least = {
        "efficiency": 0.985,
        "efficiency_soft": 0.98,
        "efficiency_long": 0.99,
        "trackml_score": 0.92,
        "vertex_efficiency": 0.75,
    }
    most = {"fake_rate": 0.003, "duplicate_rate": 0.001, "pt_resolution": 0.033, "vertex_fake_rate": 0.03}
    assert all(found.figures[name] >= least[name] for name in least), found
    assert all(found.figures[name] <= most[name] for name in most), found
    pulls = found.pull_moments()
    assert (pulls["mean"].abs() < 0.1).all() and pulls.width.between(0.9, 1.15).all() and (pulls.outside < 0.01).all(), pulls


@pytest.mark.parametrize("options", [{"seeding": "middle-hit"}, {"seeding": "truth"}, {"fit": "broken-line"}], ids=str)
def test_an_alternative_finds_the_tracks_with_the_same_bits_everywhere(crowded, event, options, device):
    chain = reco.chain(event.detector, **options)
    found = reco.qa.performance(chain.run(crowded, "cpu"))
    assert found.figures["efficiency"] > 0.98 and found.figures["fake_rate"] < 0.005, found
    assert found.pull_moments().width.between(0.85, 1.2).all()
    assert ("TRUTH SEEDING" in repr(found)) == (options.get("seeding") == "truth")
    assert reco.compare(chain, event, "cpu", device).identical
    assert chain.run(event.with_cells(slice(None, None, -1)), device).digest() == chain.run(event, "cpu:1").digest()


def test_only_truth_seeding_reads_truth(chain, event, finished):
    blind = type(event)(event.tables[tables.Cells], event.detector, truth=lambda: pytest.fail("it read truth"))
    assert chain.run(blind, "cpu").digest() == finished.digest()
    with pytest.raises(reco.RecoError, match="Truth seeding needs truth"):
        reco.chain(event.detector, seeding="truth").run(type(event)(event.tables[tables.Cells], event.detector))


def test_the_broken_line_agrees_with_the_kalman_filter(crowded, crowded_run):
    one, other = crowded_run.columns("tracks"), reco.chain(crowded.detector, fit="broken-line").run(crowded).columns("tracks")
    stiff, errors = (one["pt"] > 1) & (np.abs(one["eta"]) < 2), np.sqrt(np.diagonal(one["covariance"], axis1=1, axis2=2))
    for k, name in enumerate(("d0", "z0", "phi")):
        assert np.quantile(np.abs(one[name] - other[name])[stiff] / errors[stiff, k], 0.9) < 0.5
    assert np.quantile(np.abs(1 / one["pt"] - 1 / other["pt"])[stiff] / errors[stiff, 4], 0.9) < 1


def muon(**parameters):
    return reco.simulate(muons={"pt": 2.0, "eta": 0.4, "phi": 1.0} | parameters, noise=0, dead_modules=0)


def layers_of(event):
    return event.detector.layout.module_layers[np.asarray(event.cells.module)]


def test_a_track_is_followed_across_one_hole_but_not_two(chain, on):
    event = muon()
    layers = list(dict.fromkeys(layers_of(event).tolist()))
    assert len(layers) == 7
    whole, one_hole, two_holes = (
        chain.run(event.with_cells(~np.isin(layers_of(event), gone)), on) for gone in ([], layers[4:5], layers[4:6])
    )
    for run in (whole, one_hole):
        assert run["tracks"].n_hits.tolist() == [len(run["hits"])]
    assert set(two_holes["hits"].layer[two_holes["tracks"].hits[0]].tolist()) == set(layers[:4])


@pytest.mark.slow
@pytest.mark.parametrize("pixels_only", [False, True])
def test_no_track_holds_a_hit_twice_however_lost_the_filter_is(pixels_only, on):
    settings = {"hits.shared_error": 1000, "binning.same_length_share": 1e-6, "following.max_window": 3}
    run = reco.chain("silicon", pixels_only=pixels_only, settings=settings).start(reco.simulate(collisions=4, seed=2), on)
    for step in run.chain.find("follow_inwards"):
        assert all(len(set(hits)) == len(hits) for hits in run.go_to(step.index + 1)["candidates"].hits.tolist())
    listed = run.finish().columns("track_hits")["hit"]
    assert len(set(listed.tolist())) == len(listed) > 0


def test_each_pass_finds_its_own_kind_of_track(crowded_run):
    particles, tracks = reco.qa.match(crowded_run).particles.query("track >= 0"), crowded_run.columns("assignments")["track"]
    ends = [crowded_run.chain.find(f"{prefix}association")[-1].index + 1 for prefix in ("displaced_", "soft_", "")]
    found_in = pd.Series("", particles.track)
    for name, end in zip(("displaced", "soft", "stiff"), ends, strict=True):
        found_in[found_in.index.isin(tracks[crowded_run.as_of(end).columns("taken")["first"] >= 0])] = name
    particles = particles.assign(found_in=found_in.to_numpy(), radius=np.hypot(particles.vx, particles.vy))
    for kind, name in (
        ("pt > 1 and radius < 1", "stiff"),
        ("0.2 < pt < 0.35 and radius < 1", "soft"),
        ("radius > 40", "displaced"),
    ):
        assert particles.query(kind).found_in.mode()[0] == name


def test_the_smoothers_residuals_are_as_wide_as_it_says(crowded_run):
    on_track = crowded_run["assignments"].track >= 0
    residuals = {name: values[on_track] for name, values in crowded_run.columns("residuals").items()}
    for axis in "dz":
        pulls = residuals[axis] / residuals[f"sigma_{axis}"]
        assert abs(np.median(pulls)) < 0.05 and 0.8 < np.quantile(np.abs(pulls), 0.683) < 1.15


class Nudge(rk.Settings):
    hit = rk.setting(0, "The hit to move.", limits=(0, 1e9))


@rk.kernel(over=tables.Hits)
def nudge(i: int, which: Nudge, hits: rk.InOut[tables.Hits]) -> None:
    if i == which.hit:
        hits.x[i], hits.y[i] = hits.x[i] - 0.02 * hits.y[i], hits.y[i] + 0.02 * hits.x[i]


@pytest.mark.parametrize("place", [0, 5, -1])
def test_an_outlier_is_dropped_wherever_it_lies(chain, place, on):
    event = muon(pt=10.0)
    hits = chain.run(event, on)["tracks"].hits[0].tolist()
    outlier = hits.pop(place)
    run = chain.insert(nudge, after="merging").with_settings({"merging.hit": outlier}).start(event, on).finish()
    assert run["tracks"].hits.tolist() == [hits]
    assert "drop_outliers took it off" in reco.qa.why_assigned(run, outlier).decision


def described(folder, old, new):
    text = (shipped("data") / "silicon.toml").read_text(encoding="utf-8")
    (folder / "mine.toml").write_text(text.replace(old, new), encoding="utf-8")
    return folder / "mine.toml"


@pytest.mark.slow
def test_forward_momenta_are_unbiased_where_the_field_falls(tmp_path):
    rng, count = np.random.default_rng(2), 400
    muons = {"pt": 2.0, "eta": rng.uniform(1.8, 2.4, count), "phi": rng.uniform(-3, 3, count), "q": rng.choice([-1, 1], count)}
    event = reco.simulate(described(tmp_path, "field = 2.0", "field = 2.0\ncoil_length = 3000\ncoil_radius = 700"), muons=muons)
    run = reco.chain(event.detector).run(event, "cpu")
    assert run.columns("hits")["field"].min() < 1 and reco.qa.match(run).summary()["trackml_score"] > 0.97
    assert np.median(run["tracks"].pt) == pytest.approx(2.0, rel=0.015)


@pytest.mark.slow
def test_another_detector_needs_only_a_description(tmp_path):
    event = reco.simulate(described(tmp_path, "radius = 400.0", "radius = 360.0"), collisions=30, field=-3.5)
    assert event.detector.layout.layers["across"].tolist().count(pytest.approx(360, abs=2)) == 1
    figures = reco.qa.performance(reco.chain(event.detector).run(event)).figures
    assert figures["efficiency"] > 0.97 and figures["fake_rate"] < 0.01


@pytest.mark.parametrize(
    ("name", "field", "least", "most"),
    [
        ("trackml/event000021000", None, {"efficiency": 0.975, "efficiency_soft": 0.93}, {"fake_rate": 0.005}),
        ("trackml-small/event000000001", None, {"trackml_score": 0.95}, {}),
        (
            "acts/event000000001",
            2.0,
            {"efficiency_long": 0.995, "trackml_score": 0.98, "vertex_efficiency": 0.9},
            {"fake_rate": 0.002, "pt_resolution": 0.016, "vertex_fake_rate": 0.05},
        ),
    ],
)
def test_public_events(data, name, field, least, most, on):
    event = reco.read(data(name), field=field)
    run = (chain := reco.chain(event.detector)).run(event, on)
    found = reco.qa.performance(run)
    assert all(found.figures[name] >= least[name] for name in least), found
    assert all(found.figures[name] <= most[name] for name in most), found
    assert run.digest() == chain.run(event, "cpu:1").digest()
