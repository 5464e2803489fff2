"""Boil a compiler's or a thread's failure down to one line of the user's code."""

import contextlib
import linecache
import re
import traceback
from collections.abc import Iterator
from pathlib import Path

from reco.engine.errors import RecoError
from reco.engine.kernel import Kernel

ENGINE = tuple(str(Path(__file__).parents[2] / package) for package in ("engine", "debug"))
COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")
# The most telling line of a Numba report, best pattern first.
CAUSES = (
    r"TypingError: (?!Failed in)(.+)",
    r"((?:Cannot unify|Unknown attribute|Invalid use of|Untyped global|Use of unsupported|Cannot cast).+)",
    r">>> (.+)",
    r"^(?!Failed in)(\S.+)",
)


def quoted_line(file: str, line: int) -> str:
    name = "a notebook's cell" if "ipykernel" in file or file.startswith("<ipython") else Path(file).name
    return f"{name}, line {line}: {linecache.getline(file, line).strip()}"


def is_engine_code(file: str) -> bool:
    return file.startswith(ENGINE)


@contextlib.contextmanager
def explained_compile_errors(kernel: Kernel) -> Iterator[None]:
    from numba.core.errors import NumbaError, UnsupportedBytecodeError

    try:
        yield
    except (NumbaError, UnsupportedBytecodeError) as error:
        report = COLOUR_CODES.sub("", str(error))
        cause = next((found[1] for pattern in CAUSES if (found := re.search(pattern, report, re.MULTILINE))), report)
        if "No implementation" in report and cause.endswith(")") and "TypingError" not in report:
            cause = f"a kernel cannot do {cause}"
        places = [(file, int(line)) for file, line in re.findall(r"During: .*? at (.+) \((\d+)\)", report)]
        # numba-cuda lets Numba's own errors pass without a place, but its type inference still holds one.
        held = (frame.f_locals.get("constraint") for frame, _ in traceback.walk_tb(error.__traceback__))
        places += [(constraint.loc.filename, constraint.loc.line) for constraint in held if constraint][::-1]
        code = kernel.function.__code__
        file, line = next((p for p in places if not is_engine_code(p[0])), (code.co_filename, code.co_firstlineno))
        raise RecoError(f"The kernel {kernel.name} does not compile: {cause.strip()}\n    {quoted_line(file, line)}") from None


def failure(what: str, error: Exception) -> RecoError:
    """Names the last line of the author's own code that the error passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    first = next((frame.filename for frame in frames if not is_engine_code(frame.filename)), None)
    own = [f for f in frames if not is_engine_code(f.filename) and (f.filename == first or "site-packages" not in f.filename)]
    where = f"\n    {quoted_line(own[-1].filename, own[-1].lineno or 0)}" if own else ""
    return RecoError(f"{what}: {str(error) or type(error).__name__}{where}")
