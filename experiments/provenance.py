"""What made a run: commits, versions and hardware. Never a name of a user, a host or a remote."""

import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import glassgrad as gg

PACKAGES = ("glassgrad", "numpy", "numba", "llvmlite", "hydra-core", "sentencepiece", "tiktoken", "sacrebleu")
CHECKOUT = Path(__file__).parent.parent


def provenance() -> dict[str, str]:
    """Facts about this process and its backend, by dotted name. Those that are unknown are left out."""
    backend = gg.get_backend()
    facts = {
        "git.commit": commit(Path()),
        "git.glassgrad": commit(CHECKOUT) if (CHECKOUT / ".git").exists() else None,
        "version.python": platform.python_version(),
        **{f"version.{name}": version(name) for name in PACKAGES},
        "hardware.system": f"{platform.system()} {platform.machine()}",
        "hardware.cpu": processor(),
        "hardware.threads": getattr(backend, "threads", None),
        "hardware.device": getattr(backend, "description", None),
    }
    return {name: str(fact) for name, fact in facts.items() if fact}


def commit(folder: Path) -> str | None:
    """The commit that `folder` is at, ending in `-dirty` if tracked files have changed since."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false"]  # which would start a program
    command += ["status", "--porcelain=2", "--branch", "--untracked-files=no"]
    with suppress(OSError, subprocess.TimeoutExpired):
        status = subprocess.run(command, cwd=folder, capture_output=True, timeout=5).stdout
        if found := re.search(rb"^# branch\.oid ([0-9a-f]+)$", status, re.MULTILINE):
            return found[1].decode() + ("-dirty" if re.search(rb"^[^#]", status, re.MULTILINE) else "")
    return None


def version(package: str) -> str | None:
    """The installed version of a package, which is not imported for it."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def processor() -> str:
    """The processor's model. On Linux, `platform` does not know it."""
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text("utf-8")):
            return found[1]
    return platform.processor()
