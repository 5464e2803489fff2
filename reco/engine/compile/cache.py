"""Compiled kernels on disk. A kernel's folder is named by a hash of all that went into it, so none is ever stale."""

import functools
import hashlib
import os
import sys
import tempfile
import zlib
from importlib.metadata import version
from pathlib import Path

import platformdirs

from reco.engine.errors import RecoError

FORMAT_VERSION = 2


def directory() -> Path:
    root = os.environ.get("RECO_CACHE") or platformdirs.user_cache_dir("reco-lab")
    return Path(root) / f"v{FORMAT_VERSION}"


@functools.cache
def _toolchain() -> str:
    here = Path(__file__).parent
    generators = ("../translate.py", "lowering.py", "cpu_compiler.py", "cuda_compiler.py", "../primitives.py")
    sources = hashlib.sha256(b"".join((here / name).read_bytes() for name in generators))
    return f"{sys.version} {version('numba')} {version('llvmlite')} {sources.hexdigest()}"


def key(*ingredients: object) -> str:
    return hashlib.sha256(repr((_toolchain(), ingredients)).encode()).hexdigest()[:32]


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def find(key: str) -> Path | None:
    """A sound file for this key. A damaged one does not count, since loading that would crash."""
    return next((file for file in (directory() / key).glob("*") if file.name == _checksum(file.read_bytes())), None)


def store(key: str, content: bytes) -> Path:
    """Processes that compile one kernel together give its symbols other names, so each result has a file of its own.

    A file thus never changes while another process loads it.
    """
    target = directory() / key / _checksum(content)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=directory(), delete=False) as partial:
            partial.write(content)
        os.replace(partial.name, target)
    except OSError as error:
        if not find(key):  # on Windows another process that has the same file open makes the rename fail
            raise RecoError(f"Cannot write the kernel cache: {error}. Set RECO_CACHE to a writable folder.") from error
    return target
