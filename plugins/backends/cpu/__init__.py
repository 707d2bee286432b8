"""The `cpu` backend: Numba kernels, generated or written, replayed by one team of threads."""

from glassgrad.plugins.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
