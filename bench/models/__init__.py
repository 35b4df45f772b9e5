"""Whole steps of models with random weights. A package is imported when its model is built."""

import re
from functools import partial

from bench.inputs import LABEL, bf16, f32
from bench.models import geometry, graphs, language, molecules
from bench.models.step import Model

MODELS = [
    *(
        Model(
            f"PyG {kind} {LABEL[dtype]} train",
            partial(graphs.node_classifier, kind, dtype),
            dtype,
            compiles=kind != "GAT",
        )
        for kind in ("GCN", "GraphSAGE", "GAT")
        for dtype in (f32, bf16)
    ),
    Model("PyG SchNet force train", molecules.schnet),
    Model("e3nn force train", molecules.equivariant),
    Model("Qwen3-MoE train", language.experts_training, bf16),
    Model("Llama decode (control)", language.dense_decoding, bf16),
    Model("skinning and normals train", geometry.skinning),
    Model("camera lift", geometry.camera_lift),
]


def select_models(pattern: str = "") -> list[Model]:
    """The models where `pattern` is found in "models <name>"."""
    return [model for model in MODELS if re.search(pattern, f"models {model.name}")]
