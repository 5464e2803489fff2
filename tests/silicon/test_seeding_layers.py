"""A geometry in which no seed can form is refused, with the reason."""

import numpy as np
import pandas as pd
import pytest

import reco


def barrels(folder, radii, pitch_v=0.1):
    sensor = f"[sensors.chip]\nwidth = 40\nlength = 200\npitch_u = 0.1\npitch_v = {pitch_v}\nthickness = 0.2\nmaterial = 0.003\n"
    layers = "".join(f'[[barrel]]\nsensor = "chip"\nradius = {r}\nstaves = {r // 5}\nrings = 1\n' for r in radii)
    (folder / "mine.toml").write_text(f"version = 1\nfield = 2\n{sensor}{layers}")
    return folder / "mine.toml"


def planes(folder, z, x=0.0):
    table = pd.DataFrame({"volume_id": 1, "layer_id": range(len(z)), "module_id": 1, "cx": x, "cy": 0.0, "cz": z, "bz": 1.0})
    table = table.assign(**{f"rot_{a}{b}": float(a + b in ("xu", "yv", "zw")) for a in "xyz" for b in "uvw"})
    table = table.assign(module_t=0.05, module_minhu=10.6, module_maxhu=10.6, module_hv=5.3, pitch_u=0.02, pitch_v=0.02)
    table.to_csv(folder / "planes.csv")
    return folder / "planes.csv"


@pytest.mark.parametrize(
    ("make", "options", "reason"),
    [
        (lambda folder: planes(folder, [0, 150, 300, 450, 600]), {}, "planes lie across the z axis"),
        (lambda folder: planes(folder, [0, 150, 300], x=500), {}, "no straight line"),
        (lambda folder: barrels(folder, [30, 50]), {}, "needs 3 layers .* it has 2"),
        (lambda folder: barrels(folder, [30, 50, 70], pitch_v=20), {}, "cells of up to 5 mm .* it has 0"),
        (lambda folder: barrels(folder, [30, 50, 70], pitch_v=2), {"pixels_only": True}, "cells of up to 0.5 mm .* it has 0"),
    ],
)
def test_the_reason_is_given_and_hits_can_still_be_made(tmp_path, make, options, reason):
    with pytest.raises(reco.RecoError, match=f"No track can be found .*{reason}"):
        reco.chain(make(tmp_path), **options)
    assert reco.chain(make(tmp_path), products=["hits"], **options).steps[-1].name == "locate_hits"


def test_three_layers_are_enough_unless_one_is_masked(tmp_path):
    detector = reco.chain(barrels(tmp_path, [30, 50, 70])).detector
    with pytest.raises(reco.RecoError, match="not masked, and it has 2"):
        reco.chain(detector.masking(np.flatnonzero(detector.modules["layer_id"] == 2)))
