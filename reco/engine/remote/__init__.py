"""A Dask worker as a place. `place` runs on the client, `seat` in the worker, and `service` in a process beside it."""
