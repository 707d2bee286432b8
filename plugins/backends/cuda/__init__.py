"""The `cuda` backend: kernels generated or written in CUDA C, and cuBLASLt, replayed as CUDA graphs."""

from glassgrad.plugins.backends.cuda.backend import CudaBackend

__all__ = ["CudaBackend"]
