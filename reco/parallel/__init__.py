"""Algorithms that kernels share. Each is written once, and gives the same bits in every place."""
