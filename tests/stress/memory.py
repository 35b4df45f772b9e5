"""Running out of memory is harmless, and repeated calls leak nothing."""

import ctypes
import gc
import sys
from contextlib import contextmanager, nullcontext, suppress

import torch
from checks import assert_equal
from support import bf16, deterministic, f32, make_index, u8, whole

import fastpw

from .workload import make_calls

CALLS = 10_000


@contextmanager
def no_memory_left():
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-9)
    hoard = []
    # The limit stops only new segments, so take what is free in the old ones, in both pools.
    for size in (1 << 24, (1 << 20) + 512, 1 << 20, 1 << 16, 1 << 12, 512):
        with suppress(torch.OutOfMemoryError):
            while True:
                hoard.append(torch.empty(size, dtype=u8, device="cuda"))
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def calls_with_workspace():
    """By name: the output, a function that writes to it, and the context to call that in."""
    entries, rows = 500_000, 50_000
    index = make_index("random", entries, rows)
    plan = fastpw.IndexPlan(index, rows)
    source, target = whole((entries, 64), f32), whole((rows, 64), f32)
    narrow, halves = whole((entries, 4), bf16), whole((rows, 4), bf16)
    mat, vec, bias = whole((4, 500_000), f32), whole((500_000,), f32), whole((4,), f32)

    def add(out):
        return fastpw.index_add_(out, 0, index, source)

    return {
        "index_add_": (target, add, nullcontext),
        "deterministic index_add_": (target, add, deterministic),
        "planned index_add_": (
            target,
            lambda x: fastpw.index_add_(x, 0, plan, source),
            nullcontext,
        ),
        "half index_add_": (halves, lambda x: fastpw.index_add_(x, 0, index, narrow), nullcontext),
        "index_add out=": (
            target + 1,
            lambda out: fastpw.index_add(target, 0, index, source, out=out),
            nullcontext,
        ),
        "addmv out=": (bias + 1, lambda out: fastpw.addmv(bias, mat, vec, out=out), nullcontext),
        "patched index_add_": (target, lambda x: x.index_add_(0, index, source), fastpw.patch),
        "patched index_put_": (
            target,
            lambda x: x.index_put_((index,), source, True),
            fastpw.patch,
        ),
    }


def run_out(options):
    assert options.device == "cuda", "needs a GPU"
    problems = []
    for name, (before, call, context) in calls_with_workspace().items():
        expected, out = call(before.clone()), before.clone()
        with no_memory_left(), context():
            try:
                call(out)
                raised = False
            except torch.OutOfMemoryError:
                raised = True
        print(f"{name}: {'raised' if raised else 'finished'}")
        # Under the patch stock takes over, and it may need no workspace.
        if not raised and context is not fastpw.patch:
            problems.append(f"{name} needed no workspace, so it tests nothing")
        if not torch.equal(out, before if raised else expected):
            problems.append(f"{name} {'wrote to its output' if raised else 'is wrong'}")
        with context():
            assert_equal(call(before.clone()), expected, f"{name}, afterwards")
    sys.exit("\n".join(problems) or 0)


class MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("in_use", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def usage(mallinfo, device):
    torch.get_device_module(device).synchronize()
    gc.collect()
    info = mallinfo()
    return {
        "GPU bytes": torch.cuda.memory_allocated() if device == "cuda" else 0,
        "host bytes": info.mapped + info.in_use,
        "Python objects": sys.getallocatedblocks(),
    }


def leaks_of(name, step, device):
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo

    def repeat(count):
        for _ in range(count):
            step()
        return usage(mallinfo, device)

    half = CALLS // 2
    start, middle, end = repeat(200), repeat(half), repeat(half)
    # Half of what the smallest leak would take: a 32-byte chunk, or an object, in each step.
    allowed = {"GPU bytes": 0, "host bytes": 16 * half, "Python objects": half // 2}
    for kind, limit in allowed.items():
        growth = middle[kind] - start[kind], end[kind] - middle[kind]
        print(
            f"{CALLS} {name}: {growth[0]:+} {kind} in the first half, {growth[1]:+} in the second"
        )
        # A leak grows in both halves, and a cache that fills does not.
        if min(growth) > limit:
            yield f"{name} leak {kind}"


def find_leaks(options):
    x, calls = make_calls(entries=200)

    def call_each():
        for ours, stock in calls.values():
            ours(x)
            stock(x)

    with fastpw.patch():
        problems = [*leaks_of("calls of each op", call_each, options.device)]
    problems += leaks_of("patches", lambda: fastpw.patch().undo(), options.device)
    sys.exit("\n".join(problems) or 0)
