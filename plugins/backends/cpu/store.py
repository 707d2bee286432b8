"""Kernels as machine code, kept on disk. When every kernel is there, Numba is not even imported."""

import hashlib
import logging
import os
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from glassgrad.plugins.backends.cpu import host
from glassgrad.plugins.caches import cache_folder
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
    files = [*sorted((here / "kernels").glob("*.py")), Path(host.__file__), Path(hashing.__file__)]
    target = f"{llvmlite.__version__} {llvm.get_process_triple()} {host.CPU_NAME} {host.FEATURES}"
    return hashlib.sha256(target.encode() + b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def address_of(source: str) -> int:
    """The address of the function `kernel` that Python `source` defines, compiling it if need be."""
    with _lock:
        if source not in _addresses:
            symbol = "kernel_" + hashlib.sha256(source.encode()).hexdigest()[:24]
            path = cache_folder() / "kernels" / _toolchain() / symbol
            code = _read(path)
            if code is None:
                _write(path, code := _compile(source, symbol))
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


def _read(path: Path) -> bytes | None:
    """The stored code, if its checksum holds: a damaged file must never be run."""
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    return None


def _write(path: Path, code: bytes) -> None:
    with suppress(OSError):  # with a read-only home, each process compiles for itself
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)
