"""Make tests/stored/acts with ACTS's own CSV writers: python tests/silicon/make_acts_sample.py. It needs pyacts 48.

To keep the sample small, the geometry keeps only its other surfaces and the modules that were hit.
"""

import gzip
import json
import tempfile
from pathlib import Path

import acts
import acts.examples as examples
import pandas as pd
from acts.examples import simulation

PITCHES = {7: (0.05, 0.075), 8: (0.04, 0.1), 9: (0.05, 0.075), 13: (0.1, 1.5), 17: (0.12, 9.0)}  # mm, by volume
END_CAP_STRIPS = 0.2, 2.0
T, GEV, QUIET = acts.UnitConstants.T, acts.UnitConstants.GeV, acts.logging.ERROR


def digitisation(module):
    halves = (module.bound_param2, module.bound_param3) if module.bounds_type == 6 else (module.bound_param1, module.bound_param2)
    axes = [
        {"value": name, "bins": round(2 * half / pitch), "min": -half, "max": half, "type": "equidistant", "option": "open"}
        for name, half, pitch in zip(("binX", "binY"), halves, PITCHES.get(module.volume_id, END_CAP_STRIPS), strict=True)
    ]
    geometric = {"indices": [0, 1], "digital": False, "thickness": module.module_t, "threshold": 0.0}
    where = {"volume": module.volume_id, "layer": module.layer_id, "sensitive": module.module_id}
    return where | {"value": {"geometric": geometric | {"segmentation": {"binningdata": axes}}}}


def write_with_acts(folder):
    detector = examples.GenericDetector(logLevel=QUIET)
    geometry, field = detector.trackingGeometry(), acts.ConstantBField(acts.Vector3(0, 0, 2 * T))
    steps = examples.Sequencer(events=1, logLevel=QUIET)
    steps.addWriter(examples.CsvTrackingGeometryWriter(level=QUIET, trackingGeometry=geometry, outputDir=str(folder)))
    steps.run()
    entries = list(map(digitisation, pd.read_csv(folder / "detectors.csv").query("module_id > 0").itertuples()))
    header = {"format-version": 0, "value-identifier": "digitization-configuration"}
    (config := folder / "digitisation.json").write_text(json.dumps({"acts-geometry-hierarchy-map": header, "entries": entries}))

    steps, random = examples.Sequencer(events=1, trackFpes=False, logLevel=QUIET), examples.RandomNumbers(seed=8)
    momenta, pions = simulation.MomentumConfig(1 * GEV, 5 * GEV, transverse=True), acts.PdgParticle.ePionPlus
    simulation.addParticleGun(
        steps, momenta, simulation.EtaConfig(-2.5, 2.5), simulation.ParticleConfig(20, pions, True), rnd=random
    )
    simulation.addFatras(steps, geometry, field, rnd=random, outputDirCsv=folder)
    simulation.addDigitization(steps, geometry, field, digiConfigFile=config, rnd=random, outputDirCsv=folder)
    steps.run()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_with_acts(folder := Path(name))
        hit = set(pd.read_csv(folder / "event000000000-hits.csv", dtype=str).geometry_id)
        lines = (folder / "detectors.csv").read_text().splitlines(keepends=True)
        kept = [line for line in lines[1:] if line.split(",")[0] in hit or line.split(",")[4] == "0"]
        (folder / "detectors.csv").write_text("".join(lines[:1] + kept))
        (stored := Path(__file__).parents[1] / "stored" / "acts").mkdir(parents=True, exist_ok=True)
        for path in [*folder.glob("event*.csv"), folder / "detectors.csv"]:
            (stored / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
