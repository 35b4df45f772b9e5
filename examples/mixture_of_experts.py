"""Decoding with a mixture of experts: `matvec` picks each expert, and `index_sum` combines them."""

import torch
from torch import Tensor

import fastpw


def mixture(tokens: Tensor, router: Tensor, experts: Tensor, top_k: int) -> Tensor:
    """`tokens` is [tokens, in], `router` is [in, experts] and `experts` is [experts, out, in]."""
    scores, chosen = (tokens @ router).topk(top_k)
    # [tokens, top_k, out], without the copy of a matrix for each choice that experts[chosen] makes.
    outputs = fastpw.matvec(experts, tokens[:, None], index=chosen)
    # Any order of rows would do here, such as the one that a grouped GEMM leaves.
    owner = torch.arange(len(tokens), device=tokens.device).repeat_interleave(top_k)
    gates = scores.softmax(-1).reshape(-1, 1)
    return fastpw.index_sum(outputs.flatten(0, 1), 0, owner, len(tokens), weight=gates)


def stock_mixture(tokens: Tensor, router: Tensor, experts: Tensor, top_k: int) -> Tensor:
    scores, chosen = (tokens @ router).topk(top_k)
    return torch.einsum("tk,tkoi,ti->to", scores.softmax(-1), experts[chosen], tokens)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    width, count, top_k = 256, 8, 2
    tokens = torch.randn(16, width, device=device)
    router = torch.randn(width, count, device=device) / width**0.5
    experts = torch.randn(count, width, width, device=device) / width**0.5

    result = mixture(tokens, router, experts, top_k)
    torch.testing.assert_close(result, stock_mixture(tokens, router, experts, top_k))
    print(f"{top_k} of {count} experts on {device}: the outputs match stock PyTorch")


if __name__ == "__main__":
    main()
