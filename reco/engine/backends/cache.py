"""Compiled kernels on disk. A file's name is a hash of all that went into it, so none is ever stale."""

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

FORMAT_VERSION = 1


def directory() -> Path:
    root = os.environ.get("RECO_CACHE") or platformdirs.user_cache_dir("reco-lab")
    return Path(root) / f"v{FORMAT_VERSION}"


@functools.cache
def _toolchain() -> str:
    here = Path(__file__).parent
    generators = ("translate.py", "lowering.py", "cpu_compiler.py", "cuda_compiler.py", "../primitives.py")
    sources = hashlib.sha256(b"".join((here / name).read_bytes() for name in generators))
    return f"{sys.version} {version('numba')} {version('llvmlite')} {sources.hexdigest()}"


def key(*ingredients: object) -> str:
    return hashlib.sha256(repr((_toolchain(), ingredients)).encode()).hexdigest()[:32]


def path(key: str) -> Path:
    return directory() / key


def _checksum_path(key: str, content: bytes) -> Path:
    return directory() / f"{key}.{zlib.crc32(content):08x}"


def holds(key: str) -> bool:
    """False also for a file that was damaged, since loading that would crash."""
    return path(key).is_file() and _checksum_path(key, path(key).read_bytes()).exists()


def store(key: str, content: bytes) -> None:
    """Write the whole file or none of it, since other processes may be reading."""
    try:
        directory().mkdir(parents=True, exist_ok=True)
        _checksum_path(key, content).touch()
        with tempfile.NamedTemporaryFile(dir=directory(), delete=False) as partial:
            partial.write(content)
        os.replace(partial.name, path(key))
    except OSError as error:
        if not holds(key):  # on Windows another process that has the same file open makes the rename fail
            raise RecoError(f"Cannot write the kernel cache: {error}. Set RECO_CACHE to a writable folder.") from error
