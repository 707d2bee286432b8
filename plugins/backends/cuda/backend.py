"""The backend itself: it binds plans, and runs each eager op as a small plan of its own."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from glassgrad import Backend, Plan, Tensor, UserError, registry
from glassgrad.action import Action
from glassgrad.backend import Replay
from glassgrad.op import Op, Strides, View
from glassgrad.plugins.backends import self_check
from glassgrad.plugins.backends.cuda import lowering
from glassgrad.plugins.backends.cuda.arrays import WIDEST_ACCESS, DeviceArray
from glassgrad.plugins.backends.cuda.binding import Call
from glassgrad.plugins.backends.cuda.link import Link
from glassgrad.plugins.backends.cuda.passes import add_biases_in_products, narrow_operands
from glassgrad.plugins.backends.cuda.program import Input, Program
from glassgrad.plugins.backends.cuda.steps import Launch, Product, Step
from glassgrad.plugins.backends.eager import Form, small_plan
from glassgrad.plugins.ops.logic import Cast
from glassgrad.tensors import Shape
from glassgrad.trace import Failure

TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "bf16": 5e-2}  # against the reference, for each precision
_NEEDED_PASSES = ("expand", "layout", "fuse", "memory")

_links: list[Link] = []  # at most one: tensors do not say which GPU they are on


def _link_to_gpu(number: int | None) -> Link:
    try:
        from glassgrad.plugins.backends.cuda.gpu import Gpu
    except ImportError as error:
        raise UserError(
            f"backend cuda needs CuPy, but {error.name or 'it'} does not import: "
            "pip install '.[cuda]', or choose backend cpu"
        ) from None
    if not _links:
        _links.append(Link(Gpu(number)))
    if number not in (None, in_use := _links[0].device.number):
        raise UserError(f"this process computes on GPU {in_use} already, and cannot use GPU {number} too")
    return _links[0]


def _listing(step: Step) -> str:
    if isinstance(step, Launch):
        return step.source
    return f"// cuBLASLt: {step.gemm}" if isinstance(step, Product) else "// NCCL: a sum over the ranks"


class CudaBackend(Backend):
    """Computes on an NVIDIA GPU. Tensors are float32 at every `precision`; it sets how products round.

    `device` counts among the visible GPUs. By default it is the first, or with several ranks one for each.
    """

    name = "cuda"
    own_passes = {"epilogue": add_biases_in_products, "narrow": narrow_operands}
    most_parts = 512  # blocks, enough to keep every multiprocessor of a large GPU busy

    def __init__(self, precision: str = "tf32", device: int | None = None) -> None:
        if precision not in TOLERANCES:
            raise UserError(f"precision must be one of {', '.join(TOLERANCES)}, not {precision!r}")
        if device is not None and (type(device) is not int or device < 0):
            raise UserError(f"the device of backend cuda must be a GPU's number, such as 0, not {device!r}")
        self.precision, self.link = precision, self.connect(device)
        narrow = ("narrow",) if precision == "bf16" else ()
        self.passes = ("expand", "dead", "layout", "epilogue", *narrow, "fuse", "dead", "memory")
        self._small_program = lru_cache(maxsize=4096)(self._make_small_program)
        self.description = f"{self.link.device.description}, {precision}"
        self_check.once(self, self.description, TOLERANCES[precision])

    def connect(self, device: int | None) -> Link:
        """The device. Backends of every precision share it, and so can share tensors."""
        return _link_to_gpu(device)

    def upload(self, values: np.ndarray) -> DeviceArray:
        array = DeviceArray.dense(self.link.allocate(values.nbytes), values.shape, values.dtype)
        self.link.send(array.address, values)
        return array

    def download(self, array: DeviceArray) -> np.ndarray:
        return self.link.fetch(self._dense(array))

    def stage(self, values: np.ndarray) -> np.ndarray:
        return values  # a replay uploads all of its arguments together

    def write(self, target: DeviceArray, values: DeviceArray | np.ndarray) -> DeviceArray:
        if isinstance(values, np.ndarray):
            self.link.send(target.address, np.broadcast_to(values, target.shape))
        elif target.nbytes:
            values = self._dense(values)
            with self.link.lock:
                self.link.device.copy(target.address, values.address, target.nbytes)
        return target

    def check(self, condition: Tensor, failure: Failure) -> None:
        if condition.dtype.kind != "b":
            condition = condition != 0
        self.link.expect(condition.array, failure)

    def claims(self, op: Op) -> bool:
        return lowering.claims(op)

    def dense_inputs(self, op: Op, layouts: Sequence[tuple[Shape, Strides]]) -> list[int]:
        return lowering.dense_inputs(op, layouts)

    def bind(self, plan: Plan) -> Replay:
        if missing := [name for name in _NEEDED_PASSES if name not in plan.passes]:
            raise UserError(f"backend cuda cannot do without the pass {missing[0]!r}; backend cpu can")
        program = Program(plan, self.link, self.precision)
        return lambda inputs: program.replay(self._all_dense(inputs))

    def kernel_source(self, plan: Plan, action: Action) -> str:
        """The CUDA C of an action's kernels, and a comment for each call of a library."""
        return "\n".join(map(_listing, lowering.lower(plan, action, self.precision)))

    def action_runners(self, plan: Plan, inputs: Sequence[Input]) -> list[Call]:
        """For each action, a function that runs it and waits for the device."""
        return Program(plan, self.link, self.precision).action_runners(self._all_dense(inputs))

    def _all_dense(self, inputs: Sequence[Input]) -> list[Input]:
        return [self._dense(x) if isinstance(x, DeviceArray) else x for x in inputs]

    def execute(self, op: Op, inputs: Sequence[Tensor]) -> list[Tensor]:
        if isinstance(op, View):
            (x,) = inputs
            shape, dtype = op.infer(x)
            return [Tensor(shape, dtype, self, self._view(op, x.array, shape), x.source)]
        return [Tensor(y.shape, y.dtype, self, y) for y in self._run(op, [x.array for x in inputs])]

    def _view(self, op: View, array: DeviceArray, shape: Shape) -> DeviceArray:
        if (view := op.restride(array.shape, array.strides)) is None:
            return self._view(op, self._dense(array), shape)
        offset, strides = view
        return array._replace(
            address=array.address + offset * array.dtype.itemsize, shape=shape, strides=strides
        )

    def _dense(self, array: DeviceArray) -> DeviceArray:
        return array if array.is_dense else self._run(Cast(array.dtype), [array])[0]

    def _run(self, op: Op, arrays: Sequence[DeviceArray]) -> list[DeviceArray]:
        # Kernels take buffers to be aligned, so a view that is not goes as an offset into one that is.
        forms = [(x.shape, x.dtype, x.address % WIDEST_ACCESS // x.dtype.itemsize, x.strides) for x in arrays]
        program = self._small_program(op, tuple(forms), registry.ops.redefinitions)
        outputs = program.run([x.address - x.address % WIDEST_ACCESS for x in arrays])
        if program.reads_positions:  # an eager op raises at the line that is at fault
            self.link.settle()
        return outputs

    def _make_small_program(self, op: Op, forms: tuple[Form, ...], _: int) -> Program:
        return Program(small_plan(self, op, forms), self.link, self.precision)
