"""Pixels and strips. `chains.py` lists the processors in running order."""
