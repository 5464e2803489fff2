"""A job whose events are read and recorded in other processes gives what its lanes alone would."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import warnings
from collections import Counter

import awkward as ak
import numpy as np
import psutil
import pytest

import reco
from reco import kernels as rk
from reco.cli import main
from reco.distributed import job_in_processes, process_pool
from reco.distributed.process_pool import ProcessPool
from reco.tables import Clusters

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not process_pool.IS_POSSIBLE, reason="needs Linux")]


@pytest.fixture
def calls(monkeypatch):
    """How often each function succeeded in another process. Every job counts as long, and waits for its processes to start."""
    counts = Counter()
    share, call = ProcessPool.share, ProcessPool.call

    def share_and_wait(pool, shared):
        share(pool, shared)
        pool._starter.join()

    def counted_call(pool, function, *arguments):
        result = call(pool, function, *arguments)
        counts[function.__name__] += result is not None
        return result

    monkeypatch.setattr(job_in_processes, "LONG_JOB_FILES", 1)
    monkeypatch.setattr(job_in_processes, "FEWEST_PROCESSES", 2)
    monkeypatch.setattr(ProcessPool, "share", share_and_wait)
    monkeypatch.setattr(ProcessPool, "call", counted_call)
    return counts


def test_the_bytes_and_messages_are_those_of_one_lane(tmp_path, capsys, calls, chain):
    folder = tmp_path / "in"
    assert main(["simulate", "--collisions", "1", "--events", "12", "--out", str(folder)]) == 0
    cells = sorted(folder.glob("*-cells.csv*"))
    cells[10].write_bytes(cells[10].read_bytes()[:3])
    capsys.readouterr()
    before = psutil.Process().children(recursive=True)
    seen = []
    for lanes in "12":
        assert main(["run", str(folder), "--out", str(tmp_path / "out.parquet"), "--on", "cpu", "--lanes", lanes]) == 1
        seen.append((capsys.readouterr(), (tmp_path / "out.parquet").read_bytes()))
    assert seen[0] == seen[1] and "is left out" in seen[0][0].err and "fficiency" in seen[0][0].out
    assert calls["_read"] >= 4 and calls["_store"] == 11
    assert psutil.Process().children(recursive=True) == before and sorted(os.listdir(tmp_path)) == ["in", "out.parquet"]


class Samples(rk.Table):
    value = rk.column(np.float32, "A number.")


class Doubled(rk.Table):
    value = rk.column(np.float32, "Twice that.")


@rk.kernel(over=Samples)
def double(i: int, samples: Samples, doubled: rk.Out[Doubled]) -> None:
    doubled.value[i] = 2 * samples.value[i]


def write_samples(folder, count):
    folder.mkdir()
    for number in range(count):
        (folder / f"samples{number:03}.csv").write_text(f"value\n{number}\n0.5\n")
    return folder


def test_a_chain_of_the_users_own_survives_the_death_of_its_processes(tmp_path, calls, monkeypatch):
    chain = rk.Chain([rk.Processor("doubling", [double])], inputs=[Samples], products=[Doubled])
    before = set(psutil.Process().children(recursive=True))
    call = ProcessPool.call

    def call_or_kill(pool, function, *arguments):
        if calls["_store"] >= 20 and function.__name__ == "_store":
            for process in set(psutil.Process().children(recursive=True)) - before - {psutil.Process(pool._first.pid)}:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        return call(pool, function, *arguments)

    monkeypatch.setattr(ProcessPool, "call", call_or_kill)
    report = reco.run_files(write_samples(tmp_path / "in", 30), tmp_path / "out.parquet", chain, "cpu", lanes=2)
    assert not report.failed and calls["_read"] > 0 and 20 <= calls["_store"] < 30
    assert ak.from_parquet(tmp_path / "out.parquet").doubled.value.tolist() == [[2 * number, 1] for number in range(30)]


def test_a_warning_comes_back_from_the_processes(tmp_path, calls, chain):
    folder = tmp_path / "in"
    assert main(["simulate", "--collisions", "1", "--events", "10", "--out", str(folder)]) == 0
    with warnings.catch_warnings(record=True, action="always") as caught:
        reco.run_files(folder, tmp_path / "out.csv", with_sizes, "cpu", lanes=2)
    assert calls["_store"] == 10 and sum("lists only tracks" in str(one.message) for one in caught) == 10


class Sizes(rk.Table):
    size = rk.column(np.int32, "A copy.")


@rk.host_step(over=Clusters)
def copy_sizes(clusters: Clusters, sizes: rk.Out[Sizes]) -> None:
    sizes.size[:] = clusters.size


def with_sizes(detector):
    return reco.chain(detector).insert(copy_sizes)


# It has no main guard, and its last events wait until it is interrupted.
ENDLESS_SCRIPT = """
import os, signal, sys, time, numpy as np, reco
from reco import kernels as rk

class Samples(rk.Table):
    value = rk.column(np.float32, "A number.")

class Copies(rk.Table):
    value = rk.column(np.float32, "The same.")

@rk.host_step(over=Samples)
def wait(samples: Samples, copies: rk.Out[Copies]) -> None:
    while samples.value[0] > 30 and "INTERRUPTED" not in os.environ:
        time.sleep(0.05)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in a shell's background would ignore it
chain = rk.Chain([rk.Processor("waiting", [wait])], inputs=[Samples], products=[Copies])
try:
    reco.run_files(sys.argv[1], sys.argv[2], chain, "cpu", lanes=4)
finally:
    os.environ["INTERRUPTED"] = "1"
"""


@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_no_process_outlives_a_script(tmp_path, ending):
    (tmp_path / "script.py").write_text(ENDLESS_SCRIPT)
    arguments = [tmp_path / "script.py", write_samples(tmp_path / "in", 40), tmp_path / "out.parquet"]
    script = psutil.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 60
        while len(processes := script.children(recursive=True)) < 6 and time.monotonic() < deadline:
            time.sleep(0.05)
        script.send_signal(getattr(signal, ending))
        script.wait(60)
    finally:
        if script.poll() is None:
            script.kill()
    assert len(processes) == 6
    _, alive = psutil.wait_procs(processes, 20)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
