"""From CUDA C to machine code, kept on disk. This needs NVRTC, but no driver and no GPU."""

import hashlib

from cupy_backends.cuda.libs import nvrtc

from glassgrad.plugins.backends.cuda.sources import prelude
from glassgrad.plugins.caches import cache_folder, stored_code

# A loop works some values out again in a later sweep, and they must come to the same bits there.
OPTIONS = ("--std=c++17", "--fmad=false")


def compile_cubin(source: str, architecture: str) -> bytes:
    """Machine code for an architecture such as `sm_90`."""
    program = nvrtc.createProgram(prelude() + source, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*OPTIONS, f"--gpu-architecture={architecture}"])
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"a kernel did not compile: {nvrtc.getProgramLog(program) or error}") from error
    finally:
        nvrtc.destroyProgram(program)


def cubin(source: str, architecture: str) -> bytes:
    """`compile_cubin`, unless an earlier run has done the same."""
    digest = hashlib.sha256(f"{nvrtc.getVersion()} {OPTIONS} {prelude()} {source}".encode()).hexdigest()
    path = cache_folder() / "kernels" / architecture / digest[:32]
    return stored_code(path, lambda: compile_cubin(source, architecture))
