import os
from pathlib import Path

import pytest
from hardware import GPU
from hypothesis import settings

import reco

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", params=["cpu", "emulated", GPU])
def on(request):
    return request.param


@pytest.fixture(scope="session", params=["emulated", GPU])
def device(request):
    return request.param


@pytest.fixture(scope="session", params=[GPU])
def gpu(request):
    return request.param


@pytest.fixture(scope="session")
def event():
    return reco.simulate("silicon", collisions=10, seed=3)


@pytest.fixture(scope="session")
def crowded():
    return reco.simulate(collisions=100, seed=11)


@pytest.fixture(scope="session")
def chain(event):
    return reco.chain(event.detector)


@pytest.fixture(scope="session", autouse=True)
def share_the_compiling(request):
    """Parallel workers would all begin by compiling the same kernels for `cpu`."""
    if os.environ.get("PYTEST_XDIST_WORKER") == "gw1":
        chain, event = map(request.getfixturevalue, ("chain", "event"))
        chain.run(event, "emulated")


@pytest.fixture(scope="session")
def finished(chain, event):
    """Shared, so only for looking at."""
    return chain.start(event, "cpu").finish()


@pytest.fixture(scope="session")
def pixel_chain(event):
    return reco.chain(event.detector, pixels_only=True)


@pytest.fixture(scope="session")
def frame():
    return reco.simulate("tpc", collisions=2, multiplicity=15, seed=3, on="cpu")


@pytest.fixture(scope="session")
def tpc_chain():
    return reco.chain("tpc")


@pytest.fixture(scope="session")
def tpc_run(tpc_chain, frame):
    """Shared, so only for looking at."""
    return tpc_chain.start(frame, "cpu").finish()


@pytest.fixture(scope="session")
def barrel_chain():
    return reco.chain("barrel")


@pytest.fixture(scope="session")
def barrel_run(barrel_chain):
    """Shared, so only for looking at."""
    return barrel_chain.start(reco.simulate("barrel", collisions=2, multiplicity=20, noise=0, seed=1, on="cpu"), "cpu").finish()


@pytest.fixture(scope="session")
def data():
    def find(name):
        path = Path(os.environ.get("RECO_DATA", "no-data")) / name
        if not path.parent.is_dir():
            pytest.skip(f"set RECO_DATA to a folder with the public data set {path.parent.name}")
        return path

    return find
