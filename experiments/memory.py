"""Say how much memory a training step takes, and refuse one that cannot fit."""

import math
import os
from contextlib import suppress
from pathlib import Path

import glassgrad as gg
from glassgrad import UserError

HOST_BACKENDS = ("cpu", "numpy")  # a device's backend knows its own memory
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def host_bytes() -> float:
    """The machine's memory, or the container's if that is less; infinite if the system does not say."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        limits.append(int(CONTAINER_LIMIT.read_bytes()))
    return min(limits)


def describe_memory(plan: gg.Plan) -> str:
    """A plan's bytes, in words."""
    state, arena = plan.state_bytes / 1e6, plan.arena_bytes / 1e6
    return f"{state:,.1f} MB of weights, gradients and moments; an arena of {arena:,.1f} MB"


def check_memory(plan: gg.Plan) -> None:
    """Refuse a plan that is larger than the machine, before any of it is allocated."""
    if plan.backend.name in HOST_BACKENDS and plan.state_bytes + plan.arena_bytes > (limit := host_bytes()):
        advice = "lower the batch size or the context (train.accumulate keeps the step as large)"
        if plan.state_bytes > plan.arena_bytes:
            advice = "make the model smaller, or fine-tune with model.lora_rank"
        raise UserError(
            f"a step needs {describe_memory(plan)}, and there are {limit / 1e6:,.0f} MB: {advice}"
        )
