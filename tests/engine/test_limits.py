"""Inputs past the limits are refused, and Ctrl-C leaves a run usable. benchmarks/limits.py has the times."""

import _thread
import gzip
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from toy import Numbers, Results, chain_of, numbers

import reco
from reco import kernels as rk
from reco.io import unpack
from reco.silicon.binning import PhiBins

CAPPED = (
    "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)); from reco.cli import main; sys.exit(main())"
)


@rk.kernel(over=Numbers)
def dawdle(i: int, numbers: Numbers, results: rk.Out[Results]) -> None:
    for _ in range(int(numbers.x[i])):
        results.y[i] = rk.sqrt(results.y[i] + 2.0)


def one_bin(count):
    return pd.DataFrame({"x": 35.0, "y": 0.1, "z": np.linspace(-300, 300, count)})


def refusal_within_2_gb(path, *options):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces such a cap")
    command = [sys.executable, "-c", CAPPED, "run", path, "--on", "cpu", "--out", path.with_name("out.csv"), *options]
    ended = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"NUMBA_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    )
    assert ended.returncode == 2, ended.stderr
    return ended.stderr.splitlines()[-1]


@pytest.mark.slow
def test_a_million_hits_in_one_bin(tmp_path):
    one_bin(10**6).to_parquet(path := tmp_path / "hits.parquet")
    assert "phi_bins makes 1e+12 pairs" in refusal_within_2_gb(path, "--detector", "silicon")


@pytest.mark.slow
def test_a_gzip_file_that_expands_without_end(tmp_path):
    (path := tmp_path / "hits.csv.gz").write_bytes(gzip.compress(b"x,y,z\n") + 1000 * gzip.compress(b"1,2,3\n" * 10**7))
    assert "hits.csv.gz holds over" in refusal_within_2_gb(path)


def test_a_crowded_event_is_refused_unless_the_limits_are_lifted(monkeypatch, on):
    monkeypatch.setattr(PhiBins, "most_pairs", 1e4)
    event = reco.read(one_bin(101), "silicon")
    with pytest.raises(reco.RecoError, match="too crowded for binning.* alone holds 101"):
        reco.chain(event.detector).run(event, on)
    assert reco.chain(event.detector, limits=False).run(event, on).done


def test_one_cell_repeated_without_end_is_refused():
    with pytest.raises(reco.RecoError, match="too crowded for sorting"):
        reco.cluster(np.zeros(10**5), np.zeros(10**5), on="cpu")


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_too_many_rows(tmp_path, monkeypatch, name):
    monkeypatch.setattr(unpack, "MOST_ROWS", 100)
    getattr(one_bin(200), f"to_{name[2:]}")(tmp_path / name)
    with pytest.raises(reco.RecoError, match=f"{name} has 20. rows.* limit is 100 rows"):
        reco.read(tmp_path / name, "silicon")


@pytest.mark.slow
@pytest.mark.parametrize("place", ["cpu", "cpu:1", "emulated"])
def test_ctrl_c_stops_a_kernel_in_its_course_and_the_run_goes_on(place):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
    run = chain_of(dawdle).start(numbers(np.full(200, 10**6)), place)
    run.prepare(1)
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        run.finish()
    assert run.position == 0 and np.allclose(run.finish()["results"].y, 2)


def test_ctrl_c_leaves_no_core_busy():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    run = chain_of(dawdle).start(numbers(np.full(10**5, 10**7)), "cpu:3")  # hours of work
    run.prepare(1)
    before = set(threading.enumerate())
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        run.finish()
    for worker in set(threading.enumerate()) - before:
        worker.join(60)
        assert not worker.is_alive()
