"""The vertex kernels, on tracks that are made up here."""

import numpy as np
import pytest

from reco import kernels as rk
from reco.tables import Tracks, Vertices
from reco.tracking.vertices import VERTICES

CHAIN = rk.Chain([VERTICES], inputs=[Tracks], products=[Tracks, Vertices])


def vertexed(z0, error, on, pt=1.0, d0=0.0):
    tracks = {name: np.zeros((len(z0), *column.shape)) + column.initial for name, column in Tracks.table_columns.items()}
    tracks["z0"][:], tracks["pt"][:], tracks["d0"][:], tracks["ok"][:] = z0, pt, d0, 1
    tracks["covariance"][:, 0, 0] = tracks["covariance"][:, 1, 1] = np.square(error)
    return CHAIN.run(rk.Event({Tracks: tracks}), on)


def test_vertices_are_weighted_means_in_order_of_their_sum_of_pt2(on):
    rng, source = np.random.default_rng(1), np.repeat(np.arange(4), 12)
    error, pt = rng.uniform(0.03, 0.1, len(source)), np.array([1.0, 3.0, 0.5, 2.0])[source]
    z0 = np.array([-500.0, -3.0, 0.0, 40.0])[source] + error * np.clip(rng.normal(size=len(source)), -2, 2)
    run = vertexed(z0, error, on, pt)
    vertices, order = run["vertices"], [1, 3, 0, 2]
    assert vertices.z.tolist() == pytest.approx(
        [np.average(z0[source == k], weights=error[source == k] ** -2) for k in order], abs=1e-4
    )
    assert vertices.z_error.tolist() == pytest.approx([(error[source == k] ** -2).sum() ** -0.5 for k in order], rel=1e-4)
    assert vertices.sum_pt2.tolist() == pytest.approx([108, 48, 12, 3])
    assert run.columns("tracks")["vertex"].tolist() == np.argsort(order)[source].tolist()


def test_two_collisions_that_share_one_peak_are_split(on):
    z0 = np.repeat([0.0, 0.14], 30) + np.random.default_rng(2).normal(0, 0.03, 60)
    assert sorted(vertexed(z0, 0.03, on)["vertices"].z.tolist()) == pytest.approx([0.0, 0.14], abs=0.02)
    assert len(vertexed(z0[:30], 0.03, on)["vertices"]) == 1


def test_lone_displaced_and_imprecise_tracks(on):
    run = vertexed([0, 0, 0, 0, 20, 0, 1], [0.05] * 6 + [2], on, d0=[0, 0, 0, 0, 0, 3, 0])
    assert run["vertices"].n_tracks.tolist() == [4]
    assert run.columns("tracks")["vertex"].tolist() == [0, 0, 0, 0, -1, -1, 0]
    assert len(vertexed([], 0.05, on)["vertices"]) == 0
