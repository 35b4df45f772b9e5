"""Device time with a cold L2, host time, and the copy rate that floors are drawn from."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

Call = Callable[[], object]

MIN_SAMPLES = 3
MAX_REPLAYS = 25
MAX_QUEUED = 11
HEAD_START = 1_500_000  # cycles, or about 0.8 ms
BUDGET_US = 5000.0
EVICTION_BYTES = 192 << 20  # about four times the L2 of an H100


class _Recorder:
    """Captures calls as CUDA graphs, all on one stream and into one memory pool.

    `torch.cuda.graph` empties the allocator's cache for each capture, which takes far longer than
    the measurement does.
    """

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.eviction = torch.zeros(EVICTION_BYTES // 4, device="cuda")
        self._kept: list[torch.cuda.CUDAGraph] = []
        self._open_pool()

    def _open_pool(self) -> None:
        # A pool can be used again only while some graph still holds it.
        self._pool = torch.cuda.graph_pool_handle()
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(self._pool)
            self.eviction[:1].zero_()
            graph.capture_end()
        self._kept.append(graph)

    def capture(self, call: Call) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._pool)
        try:
            call()
        finally:
            try:
                graph.capture_end()
            except RuntimeError:
                # After a broken capture the allocator still refers to the graph and its pool.
                self._kept.append(graph)
                self._open_pool()
                raise
        return graph


@functools.cache
def _recorder() -> _Recorder:
    return _Recorder()


@contextmanager
def capture_stream() -> Iterator[None]:
    """Enters the stream that `device_us` captures on.

    A backward pass runs on its forward's stream, so a forward that is to be differentiated inside
    `device_us` has to run here.
    """
    stream = _recorder().stream
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        yield
    torch.cuda.synchronize()


def cold_us(call: Call, head_start: int = HEAD_START) -> float:
    """One time of `call` on the device, which spins `head_start` cycles while it is queued."""
    before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # A read leaves no dirty lines to write back, and hides the latency of one launch.
    _recorder().eviction.sum()
    if head_start:
        torch.cuda._sleep(head_start)
    before.record()
    call()
    after.record()
    after.synchronize()
    return 1000 * float(before.elapsed_time(after))


def _median_us(sample: Callable[[], float], budget_us: float, most: int) -> float:
    samples: list[float] = []
    while len(samples) < MIN_SAMPLES or (len(samples) < most and sum(samples) < budget_us):
        samples.append(sample())
    return statistics.median(samples)


def device_us(call: Call, budget_us: float = BUDGET_US) -> float:
    """The median time of `call` as a CUDA graph, with L2 evicted before every replay."""
    with capture_stream():
        call()  # compiles, loads kernels and gives cuBLAS its workspace on this stream
        graph = _recorder().capture(call)
        return _median_us(lambda: cold_us(graph.replay, head_start=0), budget_us, MAX_REPLAYS)


def queued_us(call: Call, budget_us: float = BUDGET_US) -> float:
    """As `device_us`, for a call that cannot be captured. The host's time after a sync counts."""
    call()
    return _median_us(lambda: cold_us(call), budget_us, MAX_QUEUED)


def host_us(fn: Callable[..., object], args: tuple[object, ...], calls: int = 100) -> float:
    """The host's time for each of `calls` calls in a row: too few to fill the launch queue."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        fn(*args)
    return (time.perf_counter() - start) * 1e6 / calls


@functools.cache
def copy_rate() -> float:
    """Bytes read and written in a microsecond by a kernel that streams 1 GiB."""
    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    # Not copy_, which a graph turns into a memcpy node that is slower than a kernel.
    elapsed = device_us(lambda: torch.neg(source, out=target), budget_us=50_000)
    return (source.nbytes + target.nbytes) / elapsed
