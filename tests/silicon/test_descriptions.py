"""Users' own detectors, in TOML."""

import numpy as np
import pytest

import reco
from reco.cli import main

SENSOR = "[sensors.chip]\nwidth = 15\nlength = 30\npitch_u = 0.03\npitch_v = 0.03\nthickness = 0.05\nmaterial = 0.003\n"


def description(radii, field=1.5, disks=""):
    barrels = (f'[[barrel]]\nsensor = "chip"\nradius = {r}\nstaves = {r // 2}\nrings = {r // 5}\ntilt = 0.15\n' for r in radii)
    return f"version = 1\nfield = {field}\n{SENSOR}{''.join(barrels)}{disks}"


DISKS = '[[disks]]\nsensor = "chip"\nz = [320, 380, 450]\nradii = [50, 78]\nmodules = [30, 42]\n'
DETECTORS = {
    "seven barrels in a weak field": description([24, 32, 40, 196, 246, 344, 394], field=0.5),
    "barrels and disks in a reversed field": description([30, 50, 70, 100], field=-3.8, disks=DISKS),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_serves_simulation_and_reconstruction(name, tmp_path):
    (path := tmp_path / "mine.toml").write_bytes(b"\xef\xbb\xbf" + DETECTORS[name].replace("\n", "\r\n").encode())
    assert main(["simulate", str(path), "--collisions", "5", "--out", str(tmp_path)]) == 0
    event = reco.read(tmp_path, path)
    run = reco.chain(path).run(event, "cpu")
    found = reco.qa.match(run)
    layers = found.hits.assign(layer=run.columns("hits")["layer"][found.hits.cluster]).groupby("particle_id").layer.nunique()
    findable = found.findable(0.3)
    assert (findable[layers[findable.index] >= 3].track >= 0).mean() > 0.95 and found.summary()["fake_rate"] < 0.02
    matched = found.particles.query("track >= 0")
    assert np.median(
        run["tracks"].q[matched.track] * run["tracks"].pt[matched.track] / (matched.q * matched.pt).to_numpy()
    ) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "reads version 1, not 2"),
        ("field = 1.5\n", "", "field is missing"),
        ("field = 1.5", "field = 1,5", "line 2"),
        ("radius = 50", "raduis = 50", r"\[\[barrel\]\] number 2: There is no key 'raduis'. Did you mean 'radius'"),
        ("radius = 50", 'radius = "5 cm"', "number 2: radius must be a positive length in mm"),
        ("staves = 25", "staves = 2.5", "staves must be a whole number"),
        ("staves = 25", "staves = 900000", "limit of 1,000,000 modules"),
        ("tilt = 0.15", "tilt = 10", "tilt must be an angle in radians"),
        ("pitch_u = 0.03", "pitch_u = 30", r"\[sensors.chip\]: width / pitch_u must give"),
        ("[sensors.chip]", "[sensors.chips]", "no sensor 'chip'"),
        ("[[disks]]", "[disks]", r"must be written \[\[disks\]\]"),
        ("modules = [30, 42]", "modules = [30]", "equally long"),
    ],
)
def test_a_slip_is_named(tmp_path, old, new, message):
    (path := tmp_path / "mine.toml").write_text(description([30, 50], disks=DISKS).replace(old, new))
    with pytest.raises(reco.RecoError, match=f"mine.toml: .*{message}"):
        reco.simulate(path)
