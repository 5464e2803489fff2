"""The folders that tests read from, wherever the test itself lies."""

from pathlib import Path

HELPERS = Path(__file__).parent
STORED = HELPERS.parent / "stored"
ROOT = HELPERS.parents[1]
