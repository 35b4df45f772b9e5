"""Changes that any case can take, to aim it at one kernel and at that kernel's edges."""

from dataclasses import replace

import torch
from torch import Tensor

from bench.case import Build, Case, Expect, Fn, Patched


def forced(launch: str, case: Case, **settings: float) -> Case:
    """`launch` is "op: kernel", or "op:" to leave the choice of kernel to the settings."""
    notes = [launch.rstrip(":"), *(f"{name}={value:g}" for name, value in settings.items())]
    return replace(case, name=f"{case.name} ({', '.join(notes)})", launch=launch, settings=settings)


def shifted(x: Tensor) -> Tensor:
    """The same view, one element further into an allocation that is one element longer."""
    whole = x.as_strided((x.untyped_storage().nbytes() // x.itemsize,), (1,), 0)
    return torch.cat([whole[:1], whole]).as_strided(x.shape, x.stride(), x.storage_offset() + 1)


def misaligned(case: Case, offset: bool = True) -> Case:
    if not offset:
        return case
    return replace(
        case, name=f"{case.name}, misaligned", build=lambda g: tuple(map(shifted, case.build(g)))
    )


def spelled(name: str, build: Build, stock: Fn, expect: Expect) -> Case:
    """A stock spelling, with the same under the patch as our side."""
    return Case(name, build, stock, Patched(stock), expect, queued=True)


def under_the_patch(name: str, case: Case) -> Case:
    """The same for a case of one of our own ops."""
    return replace(case, name=name, ours=Patched(case.stock), queued=True)


def deterministic(case: Case) -> Case:
    return replace(case, name=f"{case.name}, deterministic", deterministic=True)
