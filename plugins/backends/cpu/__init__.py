from glassgrad.plugins.backends.reference import NumpyBackend


class CpuBackend(NumpyBackend):
    name = "cpu"
    has_float64 = False
