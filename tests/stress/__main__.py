"""Stresses fastpw on a GPU. With no part named, runs all but the sanitizers."""

import argparse
import multiprocessing
import os
import sys

import support
import torch

from . import differential, large, memory, sanitize, threads

PARTS = {
    "differential": differential.main,
    "threads": threads.main,
    "out-of-memory": memory.run_out,
    "leaks": memory.find_leaks,
    "large": large.main,
    "sanitize": sanitize.main,
}


def parse():
    parser = argparse.ArgumentParser("python -m tests.stress", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="part", help=", ".join(PARTS))
    add("--cases", type=int, default=100_000, help="how many differential cases")
    add("--seed", type=int, default=0, help="of the first case; the others count up from it")
    add("--only", type=int, nargs="+", metavar="SEED", help="repeat just these cases")
    add("--workers", type=int, default=min(16, len(os.sched_getaffinity(0))))
    add("--tools", nargs="+", choices=sanitize.TOOLS, default=sanitize.TOOLS)
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tests only this harness")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown {sorted(unknown)}. The parts are: {', '.join(PARTS)}")
    default = ["differential"] if options.only else [p for p in PARTS if p != "sanitize"]
    options.parts = options.parts or default
    return options


def configure(device):
    support.GPU = device
    for make in (support.whole, support.uniform):
        make.__defaults__ = (*make.__defaults__[:-1], device)
    torch.set_num_threads(1)
    # The products that stock computes must round once too.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # for the deterministic flag


def main():
    options = parse()
    configure(options.device)
    sys.stdout.reconfigure(line_buffering=True)
    # A process a part, so that a crash ends only that one. Forking saves importing torch again,
    # and is safe because this process never touches CUDA.
    multiprocessing.set_start_method("fork")
    failed = []
    for part in options.parts:
        print(f"== {part}")
        process = multiprocessing.Process(target=PARTS[part], args=(options,))
        process.start()
        process.join()
        if process.exitcode != 0:
            failed.append(f"{part} (exit code {process.exitcode})")
    print(f"FAILED: {', '.join(failed)}" if failed else f"passed: {', '.join(options.parts)}")
    return 1 if failed else 0


sys.exit(main())
