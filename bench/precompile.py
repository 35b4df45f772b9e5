"""Fills inductor's cache from several processes, so that the timed run only has to load from it."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import torch

from bench.case import Case
from bench.inputs import Inputs
from bench.interfaces import compiled
from bench.suites import select

WORKER_BYTES = 5 << 30  # GPU memory for one process on the largest case at scale 1


def _cases(suites: list[str], pattern: str) -> list[Case]:
    return [case for table in select(suites, pattern) for case in table.cases]


def _compile_share(
    suites: list[str], pattern: str, scale: float, interfaces: list[str], rank: int, ranks: int
) -> None:
    for case in _cases(suites, pattern)[rank::ranks]:
        for name in interfaces:
            # What fails here is compiled again in the timed run, which reports it.
            with contextlib.suppress(Exception):
                args = case.build(Inputs("cuda", scale))
                with case.mode():
                    case.run(compiled(case, name), args)
                del args
            torch.cuda.empty_cache()  # the other processes need the room


def worker_count(jobs: int, bytes_each: float) -> int:
    """How many processes the cores and the GPU's free memory have room for."""
    free, _ = torch.cuda.mem_get_info()
    room = int(free / bytes_each)
    return max(min(len(os.sched_getaffinity(0)), room, jobs), 1)


def precompile(suites: list[str], pattern: str, scale: float, interfaces: list[str]) -> None:
    ranks = worker_count(len(_cases(suites, pattern)), WORKER_BYTES * max(scale, 1))
    work = [suites, pattern, scale, interfaces]
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", __name__, json.dumps([*work, rank, ranks])],
            cwd=Path(__file__).parent.parent,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for rank in range(1, ranks)
    ]
    try:
        # This process has to start the compiler anyway, so it takes a share.
        _compile_share(suites, pattern, scale, interfaces, 0, ranks)
        failed = sum(worker.wait() != 0 for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
    if failed:
        print(f"{failed} compile workers failed; their cases compile one by one", file=sys.stderr)


if __name__ == "__main__":
    _compile_share(*json.loads(sys.argv[1]))
