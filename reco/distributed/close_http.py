"""For Dask's `--preload`: close the HTTP port of a scheduler or a worker.

Dask opens that port even with the dashboard switched off, and asks its visitors for no credential.
"""

from typing import Any


async def dask_setup(server: Any) -> None:
    server.http_server.stop()
    await server.http_server.close_all_connections()
    del server.services["dashboard"]  # so that nobody is sent to a port that another program may now take
