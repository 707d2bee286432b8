"""Timing rivals fairly: turn about, in one run, so that a machine's drift hits them all alike."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import cpuinfo

from glassgrad.plugins.backends.cpu.host import usable_cores

Name = TypeVar("Name")


def turn_about(
    rivals: Mapping[Name, Callable[[], object]], rounds: int = 5, seconds: float = 0.5
) -> dict[Name, float]:
    """The median seconds of one call of each rival, which must be warmed up already."""
    times: dict[Name, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, call in rivals.items():
            time.sleep(0.1)  # lets the last rival's threads stop spinning
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(taken) for name, taken in times.items()}


def machine() -> str:
    """One line on the hardware."""
    info = cpuinfo.get_cpu_info()
    vectors = next((flag for flag in ("avx512f", "avx2", "asimd") if flag in info["flags"]), "no SIMD")
    return f"{info['brand_raw']} ({vectors}), {usable_cores()} cores, Python {platform.python_version()}"


def figure(value: float) -> str:
    """Three digits, which is more than timings are good to."""
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Markdown, with the first row as its head."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [[cell.ljust(width) for cell, width in zip(row, widths)] for row in rows]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
