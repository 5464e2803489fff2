"""The time projection chamber. `chains.py` lists its processors in running order."""
