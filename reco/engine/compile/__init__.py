"""Turn a kernel into machine code for a CPU or a GPU, and cache it."""
