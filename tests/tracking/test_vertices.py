"""The beam fit and the vertex kernels, on tracks that are made up here."""

import numpy as np
import pandas as pd
import pytest

from reco import kernels as rk
from reco.qa.collisions import match_collisions, match_vertices
from reco.tables import Beam, FieldMap, Tracks, Vertices
from reco.tracking.beam import BEAM_FIT
from reco.tracking.field import Field
from reco.tracking.vertices import VERTICES

CHAIN = rk.Chain([BEAM_FIT, VERTICES], inputs=[Tracks, Beam, FieldMap], products=[Tracks, Vertices, Beam])


def blank(table, rows):
    return {name: np.zeros((rows, *column.shape)) + column.initial for name, column in table.table_columns.items()}


def straight_tracks(starts, rng, error=None, true_scale=1.0):
    """From these points, smeared by `true_scale` times the errors that they state."""
    x, y, z = np.transpose(starts)
    tracks = blank(Tracks, len(z))
    error = rng.uniform(0.03, 0.12, len(z)) if error is None else error
    phi, eta = rng.uniform(-np.pi, np.pi, len(z)), rng.uniform(-1, 1, len(z))
    smear = true_scale * error * rng.standard_normal((2, len(z)))
    tracks |= {"phi": phi, "eta": eta, "d0": y * np.cos(phi) - x * np.sin(phi) + smear[0]}
    tracks["z0"] = z - np.sinh(eta) * (x * np.cos(phi) + y * np.sin(phi)) + smear[1]
    tracks["pt"][:] = tracks["ok"][:] = 1  # with no charge, they do not bend
    tracks["covariance"][:, 0, 0] = tracks["covariance"][:, 1, 1] = np.square(error)
    return tracks


def vertexed(tracks, on="cpu", **beam):
    start = blank(Beam, 1) | {name: [value] for name, value in beam.items()}
    return CHAIN.run(rk.Event({Tracks: tracks, Beam: start, FieldMap: Field(2.0).map(0)}), on)


def positions(run):
    return np.stack([run.columns("vertices")[axis] for axis in "xyz"], axis=1)


def test_vertices_agree_with_least_squares_and_are_in_order_of_their_sum_of_pt2(on):
    source = np.repeat(np.arange(4), 20)
    tracks = straight_tracks(np.array([[1, -2, z] for z in (-500.0, -3.0, 0.0, 40.0)])[source], np.random.default_rng(1))
    tracks["pt"] = np.array([1.0, 3.0, 0.5, 2.0])[source]
    run, order = vertexed(tracks, on), [1, 3, 0, 2]
    sin, cos, cot = np.sin(tracks["phi"]), np.cos(tracks["phi"]), np.sinh(tracks["eta"])
    equations = np.array([[-sin, cos, 0 * sin, tracks["d0"]], [-cot * cos, -cot * sin, 1 + 0 * sin, tracks["z0"]]])
    equations = equations / np.sqrt(tracks["covariance"][:, 0, 0])
    for row, collision in enumerate(order):
        own = np.hstack(equations[:, :, source == collision]).T
        errors = np.sqrt(np.diag(np.linalg.inv(own[:, :3].T @ own[:, :3])))
        assert (np.abs(positions(run)[row] - np.linalg.lstsq(own[:, :3], own[:, 3])[0]) < 0.6 * errors).all()
        assert np.sqrt(np.diag(run["vertices"].covariance.to_numpy()[row])) == pytest.approx(errors, rel=0.3)
    assert run["vertices"].sum_pt2.tolist() == pytest.approx([180, 80, 20, 5])
    assert run.columns("tracks")["vertex"].tolist() == np.argsort(order)[source].tolist()


@pytest.mark.parametrize(("width", "true_scale"), [(0.015, 1.0), (0.2, 1.0), (0.015, 1.4), (0.0, 0.7)])
def test_the_beam_and_the_pulls_are_right_even_if_the_stated_errors_are_not(width, true_scale):
    rng, z = np.random.default_rng(2), np.linspace(-300, 300, 300)
    true = np.stack([2 + 0.001 * z + rng.normal(0, width, 300), -3 - 0.002 * z + rng.normal(0, width, 300), z], axis=1)
    run = vertexed(straight_tracks(np.repeat(true, 30, axis=0), rng, true_scale=true_scale), x=2, y=-3)
    beam = run["beam"][0]
    assert (beam.measured, beam.given) == (1, 0)
    assert (beam.x, beam.y) == pytest.approx((2, -3), abs=0.003 + 0.2 * width)
    assert (beam.slope_x, beam.slope_y) == pytest.approx((0.001, -0.002), abs=2e-5 + 1e-3 * width)
    assert beam.width == pytest.approx(width, abs=0.012 + 0.1 * width)
    assert width > 0.1 or beam.error_scale == pytest.approx(true_scale, rel=0.06)
    found = pd.DataFrame({"collision": np.abs(positions(run)[:, 2:] - z).argmin(axis=1)})
    assert found.collision.nunique() == 300 and len(found) < 1.05 * 300  # in pile-up, a few are split for the sake of the rest
    found = found.drop_duplicates(keep=False)
    order, true = found.index, true[found.collision]
    pulls = (positions(run)[order] - true) / np.sqrt(np.diagonal(run["vertices"].covariance.to_numpy()[order], axis1=1, axis2=2))
    assert ((0.9 < pulls.std(axis=0)) & (pulls.std(axis=0) < 1.2)).all()


def test_outliers_hardly_move_a_vertex():
    rng = np.random.default_rng(3)
    tracks = straight_tracks(np.zeros((44, 3)), rng, error=0.05)
    tracks["z0"][40:] = 0.45  # a plain mean would move by 0.04 mm
    assert positions(vertexed(tracks))[0, 2] == pytest.approx(tracks["z0"][:40].mean(), abs=0.008)


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 3, 30, 100, 1000])
@pytest.mark.parametrize("offset", [0.0, 4.0])
def test_one_collision_gives_one_vertex(size, offset):
    rng, events = np.random.default_rng(size), min(40, 4000 // size)
    counts = [len(vertexed(straight_tracks(np.tile([offset, 0, 20.0], (size, 1)), rng))["vertices"]) for _ in range(events)]
    assert max(counts) == 1 and np.mean(counts) >= (0.9 if size == 2 else 0.97)


def test_two_collisions_that_share_one_peak_are_split(on):
    starts = np.repeat([[0, 0, 0.0], [0, 0, 0.14]], 30, axis=0)
    run = vertexed(straight_tracks(starts, np.random.default_rng(2), error=0.03), on)
    assert sorted(run["vertices"].z.tolist()) == pytest.approx([0.0, 0.14], abs=0.02)


def test_lone_displaced_and_imprecise_tracks(on):
    starts = [[0, 0, 0]] * 4 + [[0, 0, 20], [0, 0, 0], [0, 0, 1]]
    tracks = straight_tracks(starts, np.random.default_rng(4), error=np.array([0.05] * 6 + [2]), true_scale=0)
    tracks["d0"][5] = 3
    run = vertexed(tracks, on, given=1)
    assert run["vertices"].n_tracks.tolist() == [4]
    assert run.columns("tracks")["vertex"].tolist() == [0, 0, 0, 0, -1, -1, 0]


def test_without_tracks_the_beam_is_the_axis_and_says_so(on):
    run = vertexed(blank(Tracks, 0), on)
    beam = run["beam"][0]
    assert len(run["vertices"]) == 0 and (beam.x, beam.y, beam.measured, beam.given, beam.n_tracks) == (0, 0, 0, 0, 0)


def test_the_columns_make_a_data_frame_and_the_records_have_a_matrix(finished):
    vertices = pd.DataFrame(finished.columns("vertices"))
    matrices = finished["vertices"].covariance.to_numpy()
    assert len(vertices) > 3 and np.array_equal(matrices, matrices.transpose(0, 2, 1))
    for row, column in zip(*np.triu_indices(3), strict=True):
        assert matrices[:, row, column].tolist() == vertices[f"cov_{'xyz'[row]}{'xyz'[column]}"].tolist()
    assert np.linalg.eigvalsh(matrices).min() > 0


def test_one_track_does_not_measure_the_beam():
    beam = vertexed(straight_tracks([[3, -4, 0]], np.random.default_rng(1)))["beam"][0]
    assert (beam.n_tracks, beam.measured) == (1, 0)


def test_split_and_merged_vertices_are_counted():
    """The first collision is cut in two. The second and third are one vertex. The last is right."""
    collision = np.repeat(np.arange(4), 10)
    true = {"vx": 3.0, "vy": 0.0, "vz": np.array([0, 5, 5.1, 9])[collision], "track": np.arange(40)}
    particles = pd.DataFrame(true, index=(collision + 1) << 52 | np.arange(40))
    tracks = {"vertex": np.repeat([0, 1, 2, 3], [6, 4, 20, 10]), "covariance": np.ones((40, 5, 5))}
    vertices = {"x": np.full(4, 3.0), "y": np.zeros(4), "z": np.array([-0.02, 0.03, 5.05, 9.02])}
    vertices |= dict.fromkeys(["cov_xx", "cov_yy", "cov_zz"], np.full(4, 1e-4))
    judged = match_vertices(particles, match_collisions(particles, vertices["z"]), tracks, vertices)
    assert judged.is_split.tolist() == [False, True, False, False]
    assert judged.is_merged.tolist() == [False, False, True, False]
    assert judged.z.tolist() == pytest.approx([-2, np.nan, np.nan, 2], nan_ok=True)
