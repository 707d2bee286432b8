"""From a kernel's Python source to an object file that needs nothing of Numba's to run."""

from typing import Any

import llvmlite.binding as llvm
import numba
from numba import types

from glassgrad.plugins.backends.cpu.kernels import maths, memory, vectors

SIGNATURE = types.void(types.CPointer(types.int64), types.int64, types.int64)


def machine_code(source: str, symbol: str, machine: llvm.TargetMachine) -> bytes:
    """Compile the function `kernel` of `source`, which sees the names of `vectors`, `memory` and `maths`."""
    names: dict[str, Any] = vars(vectors) | vars(memory) | vars(maths)
    exec(compile(source, f"<{symbol}>", "exec"), names)
    function = numba.cfunc(SIGNATURE, error_model="numpy")(names["kernel"])
    with numba.core.compiler_lock.global_compiler_lock:
        module = llvm.parse_assembly(function.inspect_llvm())
        for item in [*module.functions, *module.global_variables]:
            if item.name == function.native_name:
                item.name = symbol
            elif not item.is_declaration:
                item.linkage = "internal"
        # With the helpers private, LLVM sees that none can raise, and drops the calls into Python.
        passes = llvm.create_new_module_pass_manager()
        passes.add_ipsccp_pass()
        passes.add_simplify_cfg_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        needed = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
        if needed:
            raise RuntimeError(f"a kernel may not allocate or raise, but this one calls {needed}")
        return machine.emit_object(module)
