"""The command line. Bad input gives a message of one line, and the exit status 2."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence

from reco.cli.options import say
from reco.cli.parser import parser
from reco.engine.errors import RecoError, within_memory


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the process is this command
        atexit.register(gc.freeze)  # or Python would search all objects for cycles several times as it ends
    try:
        options, others = parser().parse_known_args(arguments)
        if others and options.command != "lab":
            raise RecoError(f"unrecognised arguments: {' '.join(others)}. See: reco {options.command} --help")
        options.jupyter = others
        with warnings.catch_warnings(), within_memory("go on"):
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            return options.action(options)
    except (RecoError, OSError) as error:
        say(error)
        return 2
    except KeyboardInterrupt:
        sys.stdout.flush()
        os._exit(130)  # without waiting for a thread that is compiling or in a long kernel
