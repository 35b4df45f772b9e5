"""Models under torch.compile, each backend in a process of its own with empty caches.

The processes compile side by side, which also gives a fair compile time. Then each in turn has the
GPU to itself, and times its step.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch

from bench.interfaces import COMPILED, compiler
from bench.measure import noting_failure
from bench.models import MODELS
from bench.models.measure import check_losses, time_in_turns
from bench.models.step import Model
from bench.precompile import worker_count
from bench.results import ModelRow, Timing

WORKER_BYTES = 8 << 30  # GPU memory for one process at scale 1

Job = tuple[Model, ModelRow, str]  # the last is one of COMPILED


def _work(model_name: str, interface: str, scale: float) -> None:
    # Libraries print, and the pipe is for the two answers alone.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    step = next(model for model in MODELS if model.name == model_name).build("cuda", scale)
    run = partial(step.run, torch.compile(step.network, backend=compiler(interface)))
    start = time.perf_counter()
    run()
    run()  # a guard that the first step invalidates compiles again here
    compile_s = time.perf_counter() - start
    torch.cuda.empty_cache()  # the other processes need the room
    print("compiled", file=answers, flush=True)
    if sys.stdin.readline():
        timing = time_in_turns({interface: (run, nullcontext)})[interface]
        timing.compile_s = compile_s
        print(json.dumps(asdict(timing)), file=answers, flush=True)


class _Worker:
    def __init__(self, job: Job, scale: float, stack: ExitStack) -> None:
        model, _, interface = job
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self._log = Path(folder, "stderr")
        caches = {"TORCHINDUCTOR_CACHE_DIR": folder, "TRITON_CACHE_DIR": f"{folder}/triton"}
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, json.dumps([model.name, interface, scale])],
                cwd=Path(__file__).parents[2],
                env=os.environ | caches,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )
        stack.enter_context(self._process)
        stack.callback(self._process.kill)

    def answer(self) -> bytes:
        assert self._process.stdout
        if line := self._process.stdout.readline():
            return line
        lines = self._log.read_text(errors="replace").splitlines()
        errors = [text for text in lines if re.match(r"\S+(Error|Failed): ", text)]
        raise RuntimeError((errors or lines or ["the worker died"])[-1])

    def time(self) -> Timing:
        assert self._process.stdin
        self._process.stdin.write(b"go\n")
        fields: dict[str, Any] = json.loads(self.answer())
        self._process.kill()  # at once and for good, so that its exit disturbs no other timing
        self._process.wait()
        return Timing(**fields)


def _run_together(jobs: list[Job], scale: float) -> None:
    with ExitStack() as stack:
        workers = [_Worker(job, scale, stack) for job in jobs]
        ready = []
        for worker, (model, row, interface) in zip(workers, jobs, strict=True):
            with noting_failure(row, interface):
                worker.answer()
                ready.append((worker, model, row, interface))
        for worker, model, row, interface in ready:
            with noting_failure(row, interface):
                row.sides[interface] = worker.time()
                check_losses(model, row)


def add_compiled(rows: list[ModelRow], scale: float, interfaces: Sequence[str]) -> None:
    """Gives each row whose model is to be compiled the compiled sides that it lacks."""
    models = {model.name: model for model in MODELS}
    jobs = [
        (models[row.name], row, interface)
        for row in rows
        for interface in COMPILED
        if models[row.name].compiles and row.sides
        if interface in interfaces and interface not in row.sides
    ]
    if jobs:
        torch.cuda.empty_cache()
        together = worker_count(len(jobs), WORKER_BYTES, scale)
        for first in range(0, len(jobs), together):
            _run_together(jobs[first : first + together], scale)


if __name__ == "__main__":
    _work(*json.loads(sys.argv[1]))
