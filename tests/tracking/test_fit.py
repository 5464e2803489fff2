import numpy as np
import pytest
from scipy.optimize import least_squares

import reco
from reco.qa import pulls

RADII, FIELD, ERRORS = np.array([30.0, 70.0, 120.0, 170.0, 260.0]), 2.0, (0.02, 0.05)


def helix_on_cylinders(d0, z0, phi, cot, q_over_pt):
    """The azimuth and z at which a helix crosses each radius, from plane geometry."""
    radius = -1 / (0.299792458e-3 * FIELD * q_over_pt)
    centre = 1j * np.exp(1j * phi) * (d0 + radius)
    turn = np.arccos(((d0 + radius) ** 2 + radius**2 - RADII**2) / (2 * radius * (d0 + radius))) * np.sign(radius)
    return np.angle(centre - 1j * radius * np.exp(1j * (phi + turn))), z0 + cot * turn * radius


@pytest.mark.parametrize("true", [(0.3, 20, 1.0, 0.7, 1.0), (-1.0, -150, np.pi - 0.01, -3.0, -2.5), (0.0, 0, -2.0, 0.0, 0.05)])
def test_without_material_it_is_the_least_squares_helix(true, on):
    rng, (azimuth, z) = np.random.default_rng(1), helix_on_cylinders(*true)
    azimuth, z = azimuth + rng.normal(0, ERRORS[0], 5) / RADII, z + rng.normal(0, ERRORS[1], 5)

    def residuals(parameters):
        expected = helix_on_cylinders(*parameters)
        return np.append(np.angle(np.exp(1j * (azimuth - expected[0]))) * RADII / ERRORS[0], (z - expected[1]) / ERRORS[1])

    best = least_squares(residuals, true, jac="3-point", x_scale="jac")
    covariance = np.linalg.inv(best.jac.T @ best.jac)
    errors = np.sqrt(np.diag(covariance))
    track = reco.fit([RADII * np.cos(azimuth)], [RADII * np.sin(azimuth)], [z], field=FIELD, errors=ERRORS, on=on)[0]
    found = [track.d0, track.z0, track.phi, np.sinh(track.eta), track.q / track.pt]
    assert np.all(abs(found - best.x) < 0.05 * errors)
    assert np.all(abs(np.asarray(track.covariance) - covariance) < 0.01 * np.outer(errors, errors))
    assert (track.chi2, track.ndf) == (pytest.approx(2 * best.cost, abs=0.1), 5)


def test_degenerate_hits_give_a_straight_track_or_a_flag(on):
    x = [[30, 60, 90], [30, 30, 90], [0, 0, 0], [30, 60], [], [30, 30, 60, 90], [1e30, 2e30, 3e30], [30, 60, 30]]
    z = [[1, 2, 3], [1, 1, 3], [1, 2, 3], [1, 2], [], [1, 1, 2, 3], [1, 2, 3], [1, 2, 3]]
    tracks = reco.fit(x, [[0] * len(hits) for hits in x], z, field=2, material=0.01, on=on)
    assert tracks.ok.tolist() == [1, 0, 0, 0, 0, 1, 0, 0]
    assert tracks.pt[0] >= 1e4 and tracks.eta[0] == pytest.approx(np.arcsinh(1 / 30), abs=1e-5)
    assert all(np.isfinite(np.asarray(tracks[name])).all() for name in tracks.fields if name != "hits")


def test_lists_of_unequal_length_are_refused():
    with pytest.raises(reco.RecoError, match="lists of y must be as long as those of x"):
        reco.fit([[1, 2, 3]], [[1, 2]], [[1, 2, 3]], field=2)


def test_cupy_input(gpu):
    import cupy

    azimuth, z = helix_on_cylinders(0, 0, 1, 1, 0.5)
    hits = (cupy.array([values]) for values in (RADII * np.cos(azimuth), RADII * np.sin(azimuth), z))
    assert reco.fit(*hits, field=FIELD, on=gpu).pt[0] == pytest.approx(2, rel=1e-3)


def test_overlap_hits_do_not_throw_short_forward_tracks_off(pixel_chain):
    rng, count = np.random.default_rng(1), 150
    muons = {"pt": 10 ** rng.uniform(0, 2, count), "eta": rng.uniform(3.68, 3.8, count), "z0": 150}
    event = reco.simulate(muons=muons | {"phi": np.linspace(-3.1, 3.1, count)}, noise=0, dead_modules=0)
    tracks = pixel_chain.run(event, "cpu").columns("tracks")
    assert len(tracks["pt"]) == count and (tracks["chi2"] / tracks["ndf"]).max() < 4


@pytest.mark.slow
@pytest.mark.parametrize("field", [None, -3.8])
def test_pulls_on_simulated_collisions(field):
    event = reco.simulate(collisions=60, seed=7, field=field)
    found = pulls(reco.chain(event.detector, pixels_only=True).run(event, "cpu"))
    assert len(found) > 1500
    assert (found.mean().abs() < 0.1).all() and found.std().between(0.85, 1.2).all(), found.describe()
