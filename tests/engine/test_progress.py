"""Progress bars are for terminals and notebooks."""

import io
import sys

import pytest

from reco.engine.progress import progress_bar


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(("kind", "is_shown"), [(io.StringIO, False), (Terminal, True), (Notebook, True)])
def test_a_log_gets_no_bar(monkeypatch, kind, is_shown):
    monkeypatch.setattr(sys, "stderr", kind())
    assert list(progress_bar(range(3), desc="Counting")) == [0, 1, 2]
    assert ("Counting" in sys.stderr.getvalue()) == is_shown
