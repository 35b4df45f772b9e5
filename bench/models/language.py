"""Two layers of language models. They hardly use our ops, and must not get slower."""

from typing import Any

import torch

from bench.inputs import Inputs, bf16, i64
from bench.models.step import Step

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


def experts_training(g: Inputs) -> Step:
    tokens = g.integers(i64, 0, VOCABULARY, 1, g.n(4096))
    network = _network(g, "Qwen3MoeConfig", "moe_intermediate_size", 3 / 8)
    return Step(network, lambda net: _output(net(tokens, labels=tokens), "loss"))


def dense_decoding(g: Inputs) -> Step:
    token = g.integers(i64, 0, VOCABULARY, 1, 1)
    network = _network(g, "LlamaConfig", "intermediate_size", 4)
    return Step(
        network, lambda net: _output(net(token), "logits").float().abs().mean(), trains=False
    )


def _output(outputs: Any, name: str) -> torch.Tensor:
    value: torch.Tensor = outputs[name]
    return value
