"""Write a file whole or not at all, and never over an input."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from reco.engine.errors import RecoError

PathLike = str | os.PathLike


def as_path(path: object) -> Path:
    if not isinstance(path, PathLike):
        raise RecoError(f"A file is named by a path, not by a {type(path).__name__}.")
    return Path(os.path.expanduser(path))


def refuse_inputs(path: Path, inputs: Iterable[Path]) -> None:
    """Links, and other spellings of a name, count as the same file."""
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise RecoError(f"{path} is an input. Choose another name for the output.")


def refuse_special(path: Path) -> None:
    if os.path.exists(path) and not path.is_file():
        raise RecoError(f"Cannot write {path}: it is a folder or a device.")


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if all goes well."""
    target = Path(os.path.realpath(path))  # so that a link stays a link
    try:
        refuse_special(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".reco-") as folder:
            yield (partial := Path(folder) / path.name)
            with partial.open("r+b") as file:
                os.fsync(file.fileno())  # some file systems report a full disk only now
            if target.exists():
                shutil.copymode(target, partial)
            os.replace(partial, target)
    except OSError as error:
        raise RecoError(f"Cannot write {path}: {error.strerror or error}.") from error
