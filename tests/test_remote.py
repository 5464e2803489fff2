"""A Dask worker as a place. Its worker cannot import this file, so the kernels here must travel."""

import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import toy

import reco
from reco import kernels as rk
from reco import plot
from reco.engine import places
from reco.lab.stepper import Stepper

distributed = pytest.importorskip("distributed")
CAP = 200_000_000


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "env": {"DASK_RECO__MEMORY_LIMIT": str(CAP)}}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def remote(cluster):
    return f"{cluster.scheduler_address}/{reco.device()}"


def seats(cluster):
    return {child for child in psutil.Process(cluster.workers[0].pid).children() if "reco.engine" in str(child.cmdline())}


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_a_chain_steps_there_with_the_same_bits_and_transfers(remote, pixel_chain, event, tmp_path):
    there, here = (pixel_chain.start(event, {"*": on, "fit": "cpu"}).finish() for on in (remote, reco.device()))
    assert there.digest() == here.digest() == pixel_chain.run(event, "cpu").digest()
    assert [(t.table, t.bytes, t.reason) for t in there.transfers] == [(t.table, t.bytes, t.reason) for t in here.transfers]
    assert there.back(3).finish().digest() == here.digest()
    assert "on a Dask worker" in Stepper(there).status.value and plot.memory(there).svg()
    there.until("fit").save(tmp_path / "half.reco")
    assert reco.load(tmp_path / "half.reco", "cpu").finish().digest() == here.digest()
    streamed = pixel_chain.stream([event] * 3, {"*": "cpu", "clustering": remote}, lanes=2)
    assert [run.digest() for run in streamed] == [here.digest()] * 3


def halved(x):
    return x / 2


@rk.kernel(over=toy.Numbers)
def halve(i: int, numbers: toy.Numbers, results: rk.Out[toy.Results]) -> None:
    results.y[i] = halved(numbers.x[i])


@rk.kernel(over=toy.Numbers)
def overrun(i: int, numbers: toy.Numbers, results: rk.Out[toy.Results]) -> None:
    results.y[i] = numbers.x[i + 1]


@rk.host_step(over=toy.Results)
def crash(results: rk.InOut[toy.Results]) -> None:
    os._exit(7)


def test_own_kernels_travel_and_their_errors_name_the_line(cluster, remote, monkeypatch):
    chain = toy.chain_of(halve, toy.add_one, toy.pick, products=[toy.Results, toy.Picked])
    run = chain.run(toy.numbers([2, 3000]), remote)
    assert run["results"].y.tolist() == [2, 1501] and len(run["picked"]) == 3002
    monkeypatch.setitem(globals(), "halved", lambda x: x / 4)
    assert chain.run(toy.numbers([2, 3000]), remote)["results"].y.tolist() == [1.5, 751]
    assert reco.compare(chain, toy.numbers([2, 6]), "cpu", remote).identical
    with pytest.raises(reco.RecoError, match=r"(?s)overrun.*numbers.x\[i \+ 1\]"):
        toy.chain_of(overrun).run(toy.numbers([1, 2]), f"{cluster.scheduler_address}/cpu")


def test_memory_has_a_cap_and_comes_back_with_deleted_runs(remote):
    chain, event = toy.chain_of(toy.scale), toy.numbers(np.ones(CAP // 12, np.float32))
    first = chain.start(event, remote).finish()
    with pytest.raises(reco.RecoError, match=f"cap is {CAP:,}"):
        chain.start(event, remote).finish()
    del first
    assert chain.start(event, remote).finish().done


def test_a_crash_ends_only_its_own_tables(cluster, remote):
    careless = f"{cluster.scheduler_address}/cpu"
    other = toy.chain_of(toy.scale, toy.add_one).start(toy.numbers([1, 2]), remote).step()
    run = toy.chain_of(toy.scale, crash).start(toy.numbers([1, 2]), careless).step()
    with pytest.raises(reco.RecoError, match="crashed, with status 7"):
        run.step()
    with pytest.raises(reco.RecoError, match="has ended since"):
        run["results"]
    assert run.go_to(0).step()["results"].y.tolist() == [2, 4]
    assert other.finish()["results"].y.tolist() == [3, 5]


def test_a_client_that_is_killed_in_an_endless_kernel_leaves_nothing(cluster):
    script = f"""
import reco, toy
from reco import kernels as rk

@rk.host_step(over=toy.Numbers)
def endless(numbers: toy.Numbers, results: rk.Out[toy.Results]):
    while True:
        pass

run = toy.chain_of(endless).start(toy.numbers([1]), "{cluster.scheduler_address}/cpu")
print(flush=True)
run.step()
"""
    before = seats(cluster)
    with subprocess.Popen([sys.executable, "-c", script], cwd=os.path.dirname(__file__), stdout=subprocess.PIPE) as client:
        client.stdout.readline()
        (seat,) = seats(cluster) - before
        assert eventually(lambda: seat.cpu_percent(0.2) > 20)
        client.kill()
    assert eventually(lambda: not seat.is_running())


def test_a_place_that_the_worker_lacks_or_a_lost_cluster_is_a_clear_error(cluster, remote):
    with pytest.raises(reco.RecoError, match="GPU|gpu:99"):
        places.place(f"{cluster.scheduler_address}/gpu:99")
    run = toy.chain_of(toy.scale, toy.add_one).start(toy.numbers([1]), remote).step()
    psutil.Process(cluster.workers[0].pid).kill()
    with pytest.raises(reco.RecoError, match="go_to"):
        run.step()
    assert run.go_to(0).finish()["results"].y.tolist() == [3]
