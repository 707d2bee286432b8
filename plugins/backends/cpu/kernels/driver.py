"""The loop that replays a plan on a team of threads.

Threads claim the parts of a step, their own first and then any that are left, and a step may begin once
all earlier parts are done. So no thread waits for another to arrive: one that is asleep, or has lost its
core to another program, just does less. Steps of one part are the leader's alone.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from glassgrad.plugins.backends.cpu.host import IS_X86
from glassgrad.plugins.backends.cpu.kernels.arguments import Control, Program, Step
from glassgrad.plugins.backends.cpu.kernels.memory import advance, pointer
from glassgrad.plugins.backends.cpu.kernels.vectors import I32, I64, Typed, call_llvm, helper, int64

PATIENT_SPINS = 512  # after these, a waiting thread offers its core to other programs
IDLE_SPINS = 4500  # and after these, a worker with no plan goes to sleep
FLUSH_DENORMALS = 0x8040  # x86 takes a hundred cycles over each; the bits are FTZ and DAZ
STEP_SHIFT = 24  # a claim word holds a step's number above a count of parts taken


def _atomic(emit: Any, operands: int) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, builder.gep(values[0], [values[1]]), *values[2:])

    def typed(words: Any) -> Typed:
        return int64(words, *[int64] * (1 + operands)), lower

    shapes = [lambda _, w, i: typed(w), lambda _, w, i, a: typed(w), lambda _, w, i, a, b: typed(w)]
    return intrinsic(shapes[operands])


read = _atomic(lambda builder, at: builder.load_atomic(at, "seq_cst", 8), 0)
swap = _atomic(lambda builder, at, value: builder.atomic_rmw("xchg", at, value, "seq_cst"), 1)
increase = _atomic(lambda builder, at, value: builder.atomic_rmw("add", at, value, "seq_cst"), 1)
swap_if = _atomic(
    lambda builder, at, old, new: builder.extract_value(builder.cmpxchg(at, old, new, "seq_cst"), 0), 2
)


@intrinsic
def call(_: Any, function: Any, args: Any, part: Any, scratch: Any) -> Typed:
    """Call the kernel at an address."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.call(
            builder.inttoptr(values[0], ir.FunctionType(ir.VoidType(), [I64] * 3).as_pointer()), values[1:]
        )

    return types.void(int64, int64, int64, int64), lower


@intrinsic
def pause(_: Any) -> Typed:
    """Tell the processor that this is a waiting loop."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if IS_X86:
            call_llvm(builder, "x86.sse2.pause", ir.VoidType(), [])

    return types.void(), lower


@intrinsic
def set_float_mode(_: Any, keep: Any, bits: Any) -> Typed:
    """On x86, make the floating-point control word `old & keep | bits`, and return the old one."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if not IS_X86:
            return I64(0)
        word = cgutils.alloca_once(builder, I32)
        call_llvm(builder, "x86.sse.stmxcsr", ir.VoidType(), [word])
        old = builder.zext(builder.load(word), I64)
        builder.store(builder.trunc(builder.or_(builder.and_(old, values[0]), values[1]), I32), word)
        call_llvm(builder, "x86.sse.ldmxcsr", ir.VoidType(), [word])
        return old

    return int64(int64, int64), lower


@helper
def _relax(control: Any, spins: int) -> int:
    if spins < PATIENT_SPINS:
        pause()
    else:
        call(control[Control.yield_core], 0, 0, 0)
    return spins + 1


@helper
def _wait_for(control: Any, parts: int) -> bool:
    """Wait until so many parts are done. False if a kernel has reported an error."""
    spins = 0
    while read(control, Control.done) < parts and not read(control, Control.error):
        spins = _relax(control, spins)
    return not read(control, Control.error)


@helper
def _claim(control: Any, owner: int, step: int, count: int) -> int:
    """The next of an owner's `count` parts of a step, or -1."""
    slot = Control.claims + owner * Control.LINE
    while True:
        word = read(control, slot)
        taken = max(word - (step << STEP_SHIFT), 0)
        if taken >= count:
            return -1
        if swap_if(control, slot, word, (step << STEP_SHIFT) + taken + 1) == word:
            return taken


@helper
def _work(control: Any, thread: int) -> None:
    program, threads = pointer(control[Control.program], int64), control[Control.threads]
    scratch = control[Control.scratch] + thread * control[Control.scratch_size]
    mode = set_float_mode(-1, FLUSH_DENORMALS)
    for number in range(program[Program.step_count]):
        step = advance(pointer(program[Program.steps], int64), number * Step.SIZE)
        parts = step[Step.parts]
        if parts == 1 and thread > 0:
            continue
        if not _wait_for(control, step[Step.after]):
            break
        if parts == 1:
            call(step[Step.kernel], step[Step.args], 0, scratch)
            if step[Step.counts]:
                increase(control, Control.done, 1)
            continue
        for turn in range(threads):
            owner, finished = (thread + turn) % threads, 0
            first, last = parts * owner // threads, parts * (owner + 1) // threads
            for _ in range(first, last):
                taken = _claim(control, owner, number, last - first)
                if taken < 0:
                    break
                call(step[Step.kernel], step[Step.args], first + taken, scratch)
                finished += 1
            if finished and increase(control, Control.done, finished) + finished == step[Step.after] + parts:
                break
    set_float_mode(0, mode)


def lead(control: Any, program_address: int, job: int) -> None:
    """Fill in this call's addresses, offer the plan to the workers as `job` (unless 0), and run it."""
    program, bases = pointer(program_address, int64), pointer(control[Control.bases], int64)
    moves = pointer(program[Program.relocations], int64)
    for at in range(0, 3 * program[Program.relocation_count], 3):
        pointer(moves[at], int64)[0] = pointer(bases[moves[at + 1]], int64)[0] + moves[at + 2]
    control[Control.program], control[Control.done], control[Control.error] = program_address, 0, 0
    for thread in range(control[Control.threads]):
        control[Control.claims + thread * Control.LINE] = 0
    swap(control, Control.job, job)
    _work(control, 0)
    _wait_for(control, program[Program.parts])
    swap(control, Control.job, 0)
    spins = 0
    while read(control, Control.helping):
        spins = _relax(control, spins)


def follow(control: Any, thread: int, unused: int) -> None:
    """Help with each job that is offered. Returns, to sleep, when none has come for a while."""
    spins = finished = 0
    while spins < IDLE_SPINS and not read(control, Control.closing):
        job = read(control, Control.job)
        if job == 0 or job == finished:
            spins = _relax(control, spins)
            continue
        increase(control, Control.helping, 1)
        if read(control, Control.job) == job:  # still on, and the leader will now wait for us to leave
            _work(control, thread)
        increase(control, Control.helping, -1)
        spins, finished = 0, job
