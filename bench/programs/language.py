"""Two layers of language models. They hardly use our ops, and must not get slower."""

from typing import Any

import torch
from torch import Tensor, nn

from bench.case import Args
from bench.inputs import Inputs, bf16, i64
from bench.programs.step import Function, Training

VOCABULARY, HEAD = 8192, 64


def _network(g: Inputs, config: str, feed_forward: str, widening: float) -> Any:
    import transformers  # type: ignore[import-not-found]

    heads = min(g.n(32), 32)
    settings = getattr(transformers, config)(
        num_hidden_layers=2,
        hidden_size=heads * HEAD,
        num_attention_heads=heads,
        num_key_value_heads=1,
        vocab_size=VOCABULARY,
        **{feed_forward: int(heads * HEAD * widening)},
    )
    with torch.device(g.device):  # drawing this many weights on the CPU takes seconds
        return transformers.AutoModelForCausalLM.from_config(settings, dtype=bf16)


class _OwnLoss(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, tokens: Tensor) -> Any:
        return self.network(tokens, labels=tokens)["loss"]


def qwen3_moe(g: Inputs) -> Training:
    batch = (g.integers(i64, 0, VOCABULARY, 1, g.n(4096)),), None
    network = _OwnLoss(_network(g, "Qwen3MoeConfig", "moe_intermediate_size", 3 / 8))
    return Training(network, [batch], lambda loss, _: loss, autocast=False, adam=False)


def llama_decode(g: Inputs) -> Function:
    network = _network(g, "LlamaConfig", "intermediate_size", 4)

    @torch.no_grad()
    def forward(token: Tensor) -> Args:
        return (network(token)["logits"].float().abs().mean(),)

    return Function(forward, [g.integers(i64, 0, VOCABULARY, 1, 1)], trains=False)
