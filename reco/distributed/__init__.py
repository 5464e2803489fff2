"""Work that is spread over files, processes and machines. Dask is imported only when workers are asked for.

A job turns many files into one file of results. `coordinator` runs it from start to end, `job` does the work on one
machine, `job_on_workers` shares it among Dask workers, and `partial_results` keeps finished events until all are done.
`job_in_processes` moves a long job's reading and recording into a `process_pool`.

A remote place runs a chain's kernels on a Dask worker. `remote_place` is the client's side, `worker_session` lives in the
worker, and `session_process` is the process beside the worker that holds the client's tables.

Both reach Dask through `clusters`, and send users' kernels with `packing`.
"""

from reco.distributed.clusters import local_cluster
from reco.distributed.coordinator import run_files
from reco.distributed.remote_place import RemotePlace
from reco.engine import places

__all__ = ["local_cluster", "run_files"]

places.register_scheme("tcp", RemotePlace)
places.register_scheme("tls", RemotePlace)
