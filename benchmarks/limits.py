"""Reading, scaling, refusals and Ctrl-C: python benchmarks/limits.py PREFIX. It needs Linux, for the memory cap."""

import gzip
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import reco

CAP = 2**31  # bytes of address space


def seconds(work, repeats=5):
    work()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return np.median(times)


def cost_of_clustering(path):
    """Seconds, and the peak of the memory that the process gains."""
    script = (
        "import sys, time, resource, psutil, reco\n"
        "def work(source):\n"
        "    event = reco.read(source); reco.chain(event.detector).run(event, 'cpu:1')\n"
        "work({'ch0': [1], 'ch1': [1]}); before = psutil.Process().memory_info().rss; began = time.perf_counter()\n"
        "work(sys.argv[1])\n"
        "print(time.perf_counter() - began, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)"
    )
    apart = ["sh", "-c", '"$@"; true', "sh"]  # a direct child would inherit this process's peak
    return np.array(subprocess.check_output([*apart, sys.executable, "-c", script, path], text=True).split(), float)


def scaling(event, folder):
    """The event's cells, and ten copies of them on other modules."""
    cells = pd.DataFrame({name: event.cells[name] for name in ("module", "ch0", "ch1", "charge")})
    paths = {copies: folder / f"cells{copies}.csv" for copies in (1, 10)}
    for copies, path in paths.items():
        table = pd.concat(cells.assign(module=cells.module + k * len(event.detector)) for k in range(copies))
        table.to_csv(path, index=False)
    costs = np.median([list(map(cost_of_clustering, paths.values())) for _ in range(9)], axis=0)  # in turn, since speed drifts
    for copies, (taken, memory) in zip(paths, costs, strict=True):
        print(f"Reading and clustering {copies * len(cells):,} cells: {taken:.2f} s, {memory / 1e6:.0f} MB")
    print("Ten times the cells: {:.1f} times the time, {:.1f} times the memory".format(*costs[1] / costs[0]))


def command(*arguments, **options):
    words = [sys.executable, "-m", "reco", "run", *map(str, arguments), "--on", "cpu"]
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def capped(*arguments):
    began = time.perf_counter()
    process = command(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP)))
    printed = process.communicate()[0].splitlines()[0]
    print(f"Under 2 GB, status {process.returncode} after {time.perf_counter() - began:.1f} s: {printed[:140]}")


def interrupted(*arguments):
    process = command(*arguments)
    time.sleep(20)
    began = time.perf_counter()
    process.send_signal(signal.SIGINT)
    process.communicate()
    print(f"Ctrl-C in a kernel that would run for hours: status {process.returncode} after {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    prefix = sys.argv[1]
    print(f"Reading {prefix}: {seconds(lambda: reco.read(prefix)):.2f} s")
    for compiled in (reco.read(prefix), reco.read(prefix, cells=False)):
        reco.chain(compiled.detector).run(compiled, "cpu")
    with tempfile.TemporaryDirectory() as name:
        folder, out = Path(name), f"--out={name}/out.csv"
        scaling(reco.read(prefix), folder)
        pd.DataFrame({"x": 35.0, "y": 0.1, "z": np.linspace(-300, 300, 10**6)}).to_csv(crowd := folder / "crowd.csv", index=False)
        (bomb := folder / "bomb.csv.gz").write_bytes(gzip.compress(b"x,y,z\n") + 1000 * gzip.compress(b"1,2,3\n" * 10**7))
        capped(prefix, out)
        capped(crowd, "--detector=silicon", out)
        capped(crowd, "--field=2", out)
        capped(bomb, out)
        interrupted(crowd, "--detector=silicon", "--no-limits", out)
