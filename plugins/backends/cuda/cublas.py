"""Products through cuBLASLt. CuPy's own wrappers refuse to run while a graph is being captured."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from nvmath import CudaDataType
from nvmath.bindings import cublas
from nvmath.bindings import cublasLt as lt

from glassgrad.plugins.backends.cuda.device import Gemm, Matrix, Memory

WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper
_FLOAT = CudaDataType.CUDA_R_32F
_ONE, _ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)
_TYPES = {  # of the operands, and of the arithmetic
    "fp32": (_FLOAT, cublas.ComputeType.COMPUTE_32F),
    "tf32": (_FLOAT, cublas.ComputeType.COMPUTE_32F_FAST_TF32),
    "bf16": (CudaDataType.CUDA_R_16BF, cublas.ComputeType.COMPUTE_32F),
}


def _set(
    setter: Callable[..., None], dtype_of: Callable[..., Any], target: int, values: dict[Any, int]
) -> None:
    for attribute, value in values.items():
        word = np.array([value], dtype_of(attribute))
        setter(target, attribute, word.ctypes.data, word.nbytes)


def _describe(operation: int, **values: int) -> None:
    attributes = {lt.MatmulDescAttribute[name]: value for name, value in values.items()}
    _set(lt.matmul_desc_set_attribute, lt.get_matmul_desc_attribute_dtype, operation, attributes)


def _layout(matrix: Matrix, dtype: int, batch: int) -> int:
    layout = lt.matrix_layout_create(dtype, matrix.rows, matrix.columns, matrix.leading)
    names = lt.MatrixLayoutAttribute
    values = {names.BATCH_COUNT: batch, names.STRIDED_BATCH_OFFSET: matrix.batch_stride}
    _set(lt.matrix_layout_set_attribute, lt.get_matrix_layout_attribute_dtype, layout, values)
    return layout


class _Prepared(NamedTuple):
    """The descriptors of one form of product, and the algorithm that the library chose for it."""

    operation: int
    a: int
    b: int
    d: int
    choice: Any


class Cublas:
    """A handle and a workspace, for one stream."""

    def __init__(self, workspace: Memory, stream: int) -> None:
        self._handle, self._workspace, self._stream = lt.create(), workspace, stream
        self._prepared: dict[Gemm, _Prepared] = {}

    def multiply(self, gemm: Gemm, a: int, b: int, d: int, bias: int) -> None:
        """Queue a product."""
        if gemm not in self._prepared:
            self._prepared[gemm] = self._prepare(gemm, bias)
        form = self._prepared[gemm]
        if bias:
            _describe(form.operation, BIAS_POINTER=bias)
        lt.matmul(
            self._handle, form.operation,
            _ONE.ctypes.data, a, form.a, b, form.b,
            _ZERO.ctypes.data, d, form.d, d, form.d,
            form.choice.ptr,  # the algorithm is the first field of a heuristic's result
            self._workspace.ptr, WORKSPACE_BYTES, self._stream,
        )  # fmt: skip

    def _prepare(self, gemm: Gemm, bias: int) -> _Prepared:
        dtype, arithmetic = _TYPES[gemm.precision]
        operation = lt.matmul_desc_create(arithmetic, _FLOAT)
        turn = {False: cublas.Operation.N, True: cublas.Operation.T}
        _describe(operation, TRANSA=turn[gemm.a.transposed], TRANSB=turn[gemm.b.transposed])
        if bias:  # the choice of algorithm depends on this pointer's alignment
            _describe(operation, EPILOGUE=lt.Epilogue.BIAS, BIAS_POINTER=bias)
        a, b = _layout(gemm.a, dtype, gemm.batch), _layout(gemm.b, dtype, gemm.batch)
        d = _layout(gemm.d, _FLOAT, gemm.batch)

        names, preference = lt.MatmulPreferenceAttribute, lt.matmul_preference_create()
        limits = {
            names.MAX_WORKSPACE_BYTES: WORKSPACE_BYTES,
            names.MIN_ALIGNMENT_A_BYTES: gemm.a.alignment,
            names.MIN_ALIGNMENT_B_BYTES: gemm.b.alignment,
            names.MIN_ALIGNMENT_C_BYTES: gemm.d.alignment,
            names.MIN_ALIGNMENT_D_BYTES: gemm.d.alignment,
        }
        _set(lt.matmul_preference_set_attribute, lt.get_matmul_preference_attribute_dtype, preference, limits)
        choice, found = lt.MatmulHeuristicResult(1), np.zeros(1, np.int32)
        lt.matmul_algo_get_heuristic(
            self._handle, operation, a, b, d, d, preference, 1, choice.ptr, found.ctypes.data
        )
        lt.matmul_preference_destroy(preference)
        if not found[0]:
            raise RuntimeError(f"cuBLASLt has no algorithm for {gemm}")
        return _Prepared(operation, a, b, d, choice)
