"""Reach a Dask scheduler, and pack code for its workers."""

from __future__ import annotations

import contextlib
import importlib.util
import linecache
import pickle
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from reco.engine.errors import RecoError
from reco.engine.kernel import Kernel
from reco.engine.translate import Target, Translation

PATIENCE = 10  # s, for the scheduler to answer, and again for its first worker

_packing = threading.Lock()  # cloudpickle keeps one list of the modules that travel by value


def dask_distributed() -> Any:
    if not importlib.util.find_spec("distributed"):
        raise RecoError("Workers need Dask. Install it with: pip install 'reco-lab[dask]'.")
    return importlib.import_module("distributed")


def connect(address: str) -> Any:
    """All traffic goes through the scheduler, so one SSH tunnel is enough."""
    distributed = dask_distributed()
    try:
        if address.startswith("tls") and not distributed.Security().get_connection_args("client")["ssl_context"]:
            raise RecoError(f"{address} needs your certificate. Set distributed.comm.tls in Dask's configuration.")
        client = distributed.Client(address, timeout=PATIENCE, set_as_default=False, direct_to_workers=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise RecoError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
    try:
        client.wait_for_workers(1, PATIENCE)
    except TimeoutError as error:
        client.close()
        raise RecoError(f"The scheduler at {address} has no worker. Start one with: dask worker {address}") from error
    return client


def byte_code_hash(kernel: Kernel) -> str | None:
    """With the helpers, of which the built-in ones travel by name only."""
    return Translation(kernel.function, Target("python", "exact")).fingerprint if kernel.compiled else None


@contextlib.contextmanager
def _by_value(modules: Iterable[str]) -> Iterator[Any]:
    import cloudpickle

    with _packing, contextlib.ExitStack() as stack:
        for name in (set(modules) & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield cloudpickle


def packed(thing: Any, kernels: Sequence[Kernel] = ()) -> bytes:
    """A worker has reco, but not your notebook or modules. So your kernels travel whole, and with their source lines."""
    definitions = [definition for kernel in kernels for definition in kernel.definitions()]
    own = [part for part in definitions if str(part.__module__).partition(".")[0] != "reco"]
    files = {part: part.__code__.co_filename for part in (*own, *(k.function for k in kernels)) if hasattr(part, "__code__")}
    with _by_value(part.__module__ for part in own) as cloudpickle:
        try:
            return cloudpickle.dumps((thing, files, {file: linecache.getlines(file) for file in files.values()}))
        except (pickle.PicklingError, TypeError) as error:
            raise RecoError(f"Cannot send your code to a worker: {error}.") from error


def unpacked(content: bytes) -> Any:
    try:
        thing, files, sources = pickle.loads(content)
    except (ImportError, AttributeError) as error:
        raise RecoError(f"The worker lacks something that your code uses: {error}.") from error
    for function, file in files.items():  # cloudpickle drops the file's name
        function.__code__ = function.__code__.replace(co_filename=file)
    linecache.cache.update({file: (0, None, lines, file) for file, lines in sources.items()})
    return thing
