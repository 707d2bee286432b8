"""Kernels as machine code, kept on disk. When every kernel is there, Numba is not even imported."""

import hashlib
import logging
import threading
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from glassgrad.nn import quantized
from glassgrad.plugins.backends.cpu import host
from glassgrad.plugins.caches import cache_folder, stored_code
from glassgrad.plugins.ops import hashing

_lock = threading.Lock()
_addresses: dict[str, int] = {}


def target_machine() -> llvm.TargetMachine:
    """LLVM's code generator for this processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(host.CPU_NAME, host.FEATURES, opt=3, jit=True)


@cache
def _linker() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())


@cache
def _toolchain() -> str:
    """A digest of all that machine code depends on, beside its own source."""
    here = Path(__file__).parent
    files = [
        *sorted((here / "kernels").glob("*.py")),
        Path(host.__file__),
        Path(hashing.__file__),
        Path(quantized.__file__),
    ]
    target = f"{llvmlite.__version__} {llvm.get_process_triple()} {host.CPU_NAME} {host.FEATURES}"
    return hashlib.sha256(target.encode() + b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def address_of(source: str) -> int:
    """The address of the function `kernel` that Python `source` defines, compiling it if need be."""
    with _lock:
        if source not in _addresses:
            symbol = "kernel_" + hashlib.sha256(source.encode()).hexdigest()[:24]
            path = cache_folder() / "kernels" / _toolchain() / symbol
            code = stored_code(path, lambda: _compile(source, symbol))
            _linker().add_object_file(llvm.ObjectFileRef.from_data(code))
            _linker().finalize_object()
            _addresses[source] = _linker().get_function_address(symbol)
        return _addresses[source]


@cache
def _say_once() -> None:
    logging.getLogger("glassgrad").info("Compiling kernels for this CPU; later runs reuse them.")


def _compile(source: str, symbol: str) -> bytes:
    _say_once()
    from glassgrad.plugins.backends.cpu.kernels.build import machine_code

    return machine_code(source, symbol, target_machine())
