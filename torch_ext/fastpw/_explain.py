"""Names the kernels that a piece of code launches."""

from collections.abc import Callable
from typing import Any

from fastpw._library import ops


def explain(fn: Callable[..., object], /, *args: Any, **kwargs: Any) -> list[str]:
    """Runs `fn(*args, **kwargs)` and returns an "op: kernel" line for each of fastpw's launches.

    Launches from every thread count, so backward passes show too. Work that ATen did does not.

    >>> fastpw.explain(fastpw.pow, torch.ones(8, device="cuda"), 3)
    ['pow: pointwise.small']
    """
    start = ops._begin_trace()
    try:
        fn(*args, **kwargs)
    finally:
        launches: list[str] = ops._end_trace(start)
    return launches
