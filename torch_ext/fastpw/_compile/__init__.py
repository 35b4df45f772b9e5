"""The `"fastpw"` backend of torch.compile: inductor, with one more graph pass."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor import config
from torch.fx import GraphModule

from fastpw._compile.graph_pass import RewritePass

# Before the graph is split into forward and backward, so that nothing that we remove is saved for
# the backward; and after inductor's own patterns, so that it still finds attention.
HOOK = "joint_custom_post_pass"


class _Backend:
    __name__ = "fastpw"

    def __call__(
        self,
        graph: GraphModule,
        inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: dict[str, Any] | None = None,
        **rest: Any,
    ) -> Any:
        # What backend="inductor" stands for. It checks and applies the mode and the options.
        inductor = torch._TorchCompileInductorWrapper(mode, options, None, **rest)
        inductor.config[HOOK] = RewritePass(after=inductor.config.get(HOOK, getattr(config, HOOK)))
        return inductor(graph, inputs)

    def reset(self) -> None:
        """Called by `torch.compiler.reset()`."""
        if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
            trees.reset_cudagraph_trees()


backend = _Backend()
