"""The action queue as it was recorded, and after each pass; and the source of an action's kernel."""

import copy
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import glassgrad as gg
from glassgrad import Plan, State, Tensor, UserError, nn


@dataclass(frozen=True)
class Stage:
    """A plan on its way through the passes. `print` one to read it."""

    name: str  # "recorded", or the pass that has just run
    plan: Plan
    names: dict[Tensor, str] = field(repr=False)  # shared, so a tensor keeps its name from stage to stage

    def listing(self) -> list[str]:
        """A line for each action, then one for the outputs. Source files go without their folders."""
        lines = self.plan.listing(self.names)
        for number, action in enumerate(self.plan.actions):
            lines[number] = lines[number].replace(action.origin.file, os.path.basename(action.origin.file))
        return lines

    def __repr__(self) -> str:
        actions, listing = self.plan.actions, self.listing()
        lines = [f"== {self.name}: {len(actions):,} actions"]
        for phase, run in itertools.groupby(range(len(actions)), lambda n: actions[n].origin.phase):
            lines += [f"-- {phase}", *(f"{number:5}  {listing[number]}" for number in run)]
        return "\n".join([*lines, listing[-1]])


def stages(function: Callable[..., Any], *args: Any, model: nn.Module | None = None) -> list[Stage]:
    """Trace `function(*args)` and follow its plan through the backend's passes. Nothing is computed.

    The last stage is what `gg.compile` would run. Parameters go by name if their `model` is given,
    or is an argument, or is what the function is a method of.
    """
    reachable = [model, getattr(function, "__self__", function), *args]
    modules = [x for x in reachable if isinstance(x, nn.Module)]
    backend = next((x.backend for x in reachable if isinstance(x, Tensor | nn.Module)), None)
    with gg.use_backend(backend) as backend:
        plan = gg.compile(function, without=backend.passes).plan(*args)
    parameters: dict[State, str] = {
        state: name for module in modules for name, state in module.named_parameters()
    }
    names = {value: parameters[state] for state, value in plan.reads.items() if state in parameters}
    found = [Stage("recorded", plan, names)]
    for name in backend.passes:
        plan = fork(plan)
        plan.apply(name)
        found.append(Stage(name, plan, names))
    # Tensors are named as they are listed. These two must read the same whichever stages are printed.
    for stage in (found[0], found[-1]):
        stage.listing()
    return found


def fork(plan: Plan) -> Plan:
    """A copy that passes can rewrite, leaving `plan` as it is."""
    twin = copy.copy(plan)
    vars(twin).update({name: x.copy() for name, x in vars(plan).items() if isinstance(x, list | dict)})
    return twin


def kernel_source(plan: Plan, number: int) -> str:
    """The code that the backend generates for action `number` of a finished plan."""
    if not hasattr(plan.backend, "kernel_source"):
        raise UserError(f"backend {plan.backend.name} generates no kernels; cpu and cuda do")
    if not 0 <= number < len(plan.actions):
        raise UserError(f"there is no action {number}: this plan's are 0 to {len(plan.actions) - 1}")
    return plan.backend.kernel_source(plan, plan.actions[number])
