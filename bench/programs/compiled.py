"""Programs under torch.compile, each backend in a process of its own with empty caches.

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
from pathlib import Path
from typing import Any

import torch

from bench.interfaces import COMPILED, compiler
from bench.measure import noting_failure
from bench.precompile import worker_count
from bench.programs import NEVER_COMPILED, PROGRAMS
from bench.programs.agreement import Reference
from bench.programs.measure import record, time_in_turns
from bench.results import ProgramRow, Timing

PROCESS_BYTES = 2 << 30  # GPU memory for a context, the allocator's slack and the compiler's trials

Job = tuple[ProgramRow, str]  # the last is one of COMPILED


def _work(name: str, interface: str, scale: float, device: str = "cuda") -> None:
    from torch._inductor import config

    # Trials beside the other processes' work would pick configurations at random.
    config.triton.autotune_pointwise = False
    # Libraries print, and the pipe is for the two answers alone.
    pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    step = PROGRAMS[name].build(device, scale)
    backend = compiler(interface)
    start = time.perf_counter()
    forward = step.compiled(backend)
    for _ in range(2):  # a guard that the first run invalidates compiles again in the second
        step.run_batches(forward)
    torch.cuda.synchronize()
    compile_s = time.perf_counter() - start
    torch.cuda.empty_cache()  # the other processes need the room
    print("compiled", file=pipe, flush=True)
    if sys.stdin.readline():
        timing = time_in_turns(step, {interface: (forward, nullcontext)})[interface]
        timing.compile_s = compile_s
        # Without autocast the step would compile again.
        answers = step.answers(forward, as_timed=True)
        timing = Reference(step, as_timed=True).judged(timing, answers)
        print(json.dumps(asdict(timing)), file=pipe, flush=True)


class _Worker:
    def __init__(self, job: Job, scale: float, stack: ExitStack) -> None:
        row, interface = job
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self._log = Path(folder, "stderr")
        caches = {"TORCHINDUCTOR_CACHE_DIR": folder, "TRITON_CACHE_DIR": f"{folder}/triton"}
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, json.dumps([row.name, interface, scale])],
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
        for worker, (row, interface) in zip(workers, jobs, strict=True):
            with noting_failure(row, interface):
                worker.answer()
                ready.append((worker, row, interface))
        for worker, row, interface in ready:
            with noting_failure(row, interface):
                record(row, interface, worker.time())


def _bytes_needed(job: Job) -> int:
    """A compiled step seldom needs more than eager's."""
    return int(job[0].sides["eager"].peak_gb * 1e9) + PROCESS_BYTES


def add_compiled(rows: list[ProgramRow], scale: float, interfaces: Sequence[str]) -> None:
    """Gives each row the compiled sides that it lacks."""
    jobs = [
        (row, interface)
        for row in rows
        for interface in COMPILED
        if "eager" in row.sides and row.name not in NEVER_COMPILED
        if interface in interfaces and interface not in row.sides
    ]
    jobs.sort(key=_bytes_needed, reverse=True)
    while jobs:
        torch.cuda.empty_cache()
        together = worker_count(len(jobs), _bytes_needed(jobs[0]))
        _run_together(jobs[:together], scale)
        del jobs[:together]


if __name__ == "__main__":
    _work(*json.loads(sys.argv[1]))
