"""Record, on a real GPU, what students without one are shown: a comparison in fast maths, and the lessons' timings.

python benchmarks/record_gpu.py data
"""

import json
import sys
from pathlib import Path

import reco
from reco.course.timings import FORMAT_VERSION, MEASUREMENTS
from reco.engine import places


def main(folder):
    event = reco.simulate(collisions=50, seed=1)
    comparison = reco.compare(reco.chain(event.detector, pixels_only=True, math="fast"), event, "cpu", "gpu")
    print(recording := reco.plot.record(comparison))
    recording.save(folder / "gpu-comparison.json.gz")
    timings = {
        name: {way: float(f"{value:.4g}") for way, value in measure("gpu").items()} for name, measure in MEASUREMENTS.items()
    }
    print(
        text := json.dumps(
            {"reco_timings": FORMAT_VERSION, "hardware": places.place("gpu").hardware, "timings": timings}, indent=2
        )
    )
    (folder / "gpu-timings.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
