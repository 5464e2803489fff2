"""All that it takes to write a kernel: `from reco import kernels as rk`. Built-in tables are in `reco.tables`."""


__all__ = [
    *("Appended", "Chain", "Event", "InOut", "Out", "Processor", "Ranges", "Scan", "Settings", "Table", "Total"),
    *("column", "gpu_step", "host_step", "kernel", "setting"),
    *("append", "atomic_add", "atomic_cas", "atomic_max", "atomic_min", "fma", "local", "sqrt"),
    *("PI", "asin", "asinh", "atan2", "hypot", "log", "ordered_bits", "sin_cos", "wrap_angle"),
]
