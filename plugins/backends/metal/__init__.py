"""The `metal` backend: MLX's arrays, kernels and compiler, under our own ops and gradients."""

from glassgrad.plugins.backends.metal.backend import MetalBackend

__all__ = ["MetalBackend"]
