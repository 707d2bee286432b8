"""Time a small and a large request to `mlflow models serve`, on 127.0.0.1. Not on Windows.

    python benchmarks/serving.py

Beside each are the same call made directly, and a transformers model of the same size, served alike.
Needs the `benchmarks` extra, and Tiny Shakespeare.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import subjects
import transformers_peer
from timing import figure, machine, table, turn_about

import glassgrad as gg
from glassgrad.experiments.tracking import store
from glassgrad.plugins.backends.cpu.host import usable_cores

HOST = "127.0.0.1"
FOLDERS = {"translate": ("translator", "marian"), "generate": ("gpt2", "gpt2")}  # ours and theirs
REQUESTS: dict[str, list[tuple[int, dict[str, Any]]]] = {  # lines of text, and params
    "translate": [(1, {"beam": 1}), (100, {"beam": 5})],
    "generate": [(1, {"tokens": 5, "temperature": 0.0}), (12, {"tokens": 40, "temperature": 0.0})],
}


def save_both(job: str, model: Any, checkpoint: Path, out: Path) -> None:
    """Write two MLflow models, `ours` and `theirs`."""
    store.prepare_process()
    import mlflow

    from glassgrad.experiments.tracking.packing import save_mlflow_model

    save_mlflow_model(model, out / "ours", "cpu")
    with warnings.catch_warnings(record=True):  # they ask for type hints and an example
        mlflow.pyfunc.save_model(
            str(out / "theirs"),
            python_model=str(Path(__file__).with_name("served_peer.py")),
            code_paths=[transformers_peer.__file__],
            artifacts={"checkpoint": str(checkpoint)},
            model_config={"job": job},
            signature=mlflow.models.infer_signature(["text"], ["text"], REQUESTS[job][0][1]),
            pip_requirements=["transformers"],
        )


def ask(port: int, path: str, request: Any = None) -> bytes:
    """The answer to one request, on a new connection."""
    with closing(HTTPConnection(HOST, port)) as connection:
        method, body = ("POST", json.dumps(request).encode()) if request else ("GET", None)
        connection.request(method, path, body, {"Content-Type": "application/json"})
        answer = connection.getresponse()
        if answer.status != 200:
            raise SystemExit(answer.read().decode())
        return answer.read()


@contextmanager
def serve(model: Path) -> Iterator[tuple[int, float]]:
    """A server's port, and the seconds that it took to be ready."""
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", str(model), "--env-manager", "local"]
    command += ["--host", HOST, "--port", str(port), "--workers", "1", "--timeout", "600"]
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]  # for uvicorn
    environment = store.environment() | {"PATH": path, "OMP_NUM_THREADS": str(usable_cores())}
    log, start = model.with_suffix(".log"), time.perf_counter()
    with (
        log.open("w") as out,
        subprocess.Popen(
            command, cwd=model.parent, env=environment, stdout=out, stderr=out, process_group=0
        ) as server,
    ):
        try:
            while server.poll() is None:
                with suppress(OSError):
                    ask(port, "/health")
                    break
                time.sleep(0.05)
            else:
                raise SystemExit(log.read_text())
            yield port, time.perf_counter() - start
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def measure(job: str, folder: Path) -> Iterator[list[str]]:
    """The rows of the table for one kind of model."""

    def row(name: str, theirs: float, ours: float, direct: float | None = None) -> list[str]:
        cells = [figure(1e3 * seconds) if seconds else "" for seconds in (theirs, ours, direct)]
        return [name, *cells, f"{theirs / ours:.1f}x"]

    model, out = gg.load(folder / FOLDERS[job][0]), folder / job
    save_both(job, model, folder / FOLDERS[job][1], out)
    with serve(out / "theirs") as (their_port, their_start), serve(out / "ours") as (port, start):
        yield row(f"start a server to {job}", their_start, start)
        for count, params in REQUESTS[job]:
            lines = subjects.lines(count)
            request = {"inputs": lines, "params": params}
            rivals = {
                "theirs": partial(ask, their_port, "/invocations", request),
                "ours": partial(ask, port, "/invocations", request),
                "direct": partial(getattr(model, job), lines, **params),
            }
            theirs, ours = (json.loads(rivals[side]())["predictions"] for side in ("theirs", "ours"))
            assert ours == rivals["direct"](), "the server's answer is not the model's"
            # GPT-2 has the same weights on both sides, and ours must not have stopped early.
            assert job != "generate" or ours == theirs, "the two sides wrote different texts"
            name = ", ".join([f"{job} {count}", *(f"{key} {value:g}" for key, value in params.items())])
            yield row(name, *turn_about(rivals, rounds=3).values())


def main() -> None:
    """Print the table."""
    subjects.hush()
    rows = [["ms", "transformers, served", "glassgrad, served", "glassgrad, direct", "gain"]]
    with tempfile.TemporaryDirectory() as scratch:
        subjects.save_translators(Path(scratch))
        subjects.save_gpt2(Path(scratch))
        for job in REQUESTS:
            rows += measure(job, Path(scratch))
    print(f"{machine()}\n\n{table(rows)}")


if __name__ == "__main__":
    main()
