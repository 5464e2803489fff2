"""A tracker of pixels and strips in a solenoid. `chains.py` lists the processors in running order."""

from reco.pixels import hits

__all__ = ["hits"]
