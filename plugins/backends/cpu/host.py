"""What this processor offers. Numba's `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` choose another target."""

import math
import os

import llvmlite.binding as llvm

if CPU_NAME := os.environ.get("NUMBA_CPU_NAME", ""):
    FEATURES = os.environ.get("NUMBA_CPU_FEATURES", "")
else:
    CPU_NAME, FEATURES = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()

IS_X86 = llvm.get_process_triple().startswith("x86_64")
HAS_MASKS = "+avx512f" in FEATURES.split(",")  # part of a vector then loads as fast as the whole
LANES = 16 if HAS_MASKS else 8 if "+avx" in FEATURES.split(",") else 4  # float32 values in a register
REGISTERS = 32 if HAS_MASKS or not IS_X86 else 16

# A matmul tile keeps TILE_ROWS x WIDE sums in registers, which takes three quarters of them.
TILE_ROWS = 6
WIDE = LANES * REGISTERS // 8
NARROW = LANES * 2
NARROW_ROWS = 8 if HAS_MASKS else TILE_ROWS  # a narrow tile has registers to spare
TURNED_COLUMNS = math.lcm(NARROW_ROWS, LANES)  # whole tiles, and whole squares to turn back
PACKED_FLOATS = 96 * 1024  # of the right matrix at a time: it should stay in the L2 cache
DEPTH = 512  # terms of a sum at a time: a tile's rows of the left matrix should stay in L1
STRIP_FLOATS = 4 * 16 * DEPTH  # of a transposed left matrix at a time
# A quantised tile keeps sums for so many pairs of a row and a panel in registers.
PANEL_SUMS = {16: 16, 8: 5, 4: 2}[LANES] if IS_X86 else 3
QUANTIZED_ROWS = min(PANEL_SUMS, 8)
ROUNDED_ROWS = 12 * QUANTIZED_ROWS  # of its input at a time
QUERIES = 16  # that attention takes together, one in each lane


def usable_cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
