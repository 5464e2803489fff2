"""Find out why a result is wrong or differs: check kernels, compare runs, replay a thread, and ask which cut decided."""
