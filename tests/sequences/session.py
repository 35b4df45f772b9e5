"""What one process keeps from step to step."""

from contextlib import contextmanager

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

import fastpw
from bench.ops.short import ANY_SIZE
from fastpw._tuning import tuned

from . import fake_cuda


def ops_of(graph):
    return [str(node.target) for node in graph.nodes if node.op == "call_function"]


class Session:
    """With `stock`, the process takes the same steps but never patches."""

    def __init__(self, device, stock):
        self.on_gpu = device == "cuda"
        self.device = fake_cuda.start(device)
        self.stock = stock
        self.patched = False
        self.graphs = []
        # As aot_eager, but it notes each graph.
        self.backend = aot_autograd(
            fw_compiler=self.note_graph, partition_fn=min_cut_rematerialization_partition
        )
        torch._dynamo.config.recompile_limit = 64
        self.tuning = tuned(**ANY_SIZE)  # for the life of the process, as the models are tiny
        self.tuning.__enter__()

    def note_graph(self, module, inputs):
        self.graphs.append(ops_of(module.graph))
        return make_boxed_func(module.forward)

    def set_patched(self, patched):
        self.patched = patched and not self.stock
        if self.patched:
            fastpw.patch()
        elif not self.stock:
            fastpw.unpatch()

    @property
    def runs_our_kernels(self):
        return self.on_gpu and self.patched

    @contextmanager
    def making(self, seed, dtype=torch.float64):
        """Inside, new tensors are on the device, and the same in every process."""
        torch.manual_seed(seed)
        torch.set_default_dtype(dtype)
        try:
            with self.device:
                yield
        finally:
            torch.set_default_dtype(torch.float32)

    def make(self, step, dtype=torch.float64, more=0):
        """The step's model, and inputs for its batch size plus `more`."""
        with self.making(step.batch, dtype):
            model, inputs = step.model(), step.model.inputs(step.batch + more)
        return model, tuple(x.requires_grad_(x.is_floating_point()) for x in inputs)

    def expect_kernels(self, families, fn, *args):
        """Calls `fn`. Under the patch, a right answer from stock's kernels would prove nothing."""
        results = []
        launches = fastpw.explain(lambda: results.append(fn(*args)))
        if self.runs_our_kernels:
            missing = families - {launch.split(":")[0] for launch in launches}
            assert not missing, f"no kernel of {sorted(missing)} in {launches}"
        else:
            assert not launches, f"{launches} ran without the patch"
        return results[0]
