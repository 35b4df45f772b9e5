"""Whole steps of programs with random weights, spelled as the projects that they name spell them.

A program is the function of its name in one of these modules. It takes `Inputs` and gives a `Step`.
"""

import importlib
import re
from dataclasses import dataclass

import torch

from bench.inputs import Inputs
from bench.programs.step import Step


@dataclass(frozen=True)
class Program:
    group: str
    name: str
    module: str  # imported only to build the program, as it may need a package that is missing

    def build(self, device: str, scale: float) -> Step:
        define = getattr(importlib.import_module(f"{__name__}.{self.module}"), self.name)
        torch.manual_seed(0)  # for the weights
        step: Step = define(Inputs(device, scale))
        return step


_GROUPS = {
    "messages": {
        "graphs.full_batch": (
            "gcn gcn_cached sage sage_edge_index sage_max gin gat gatv2 transformer"
        ),
        "graphs.relations": "lightgcn",
    },
    "other graphs": {
        "graphs.full_batch": "gcn_csr sage_csr pna rgcn link_prediction",
        "graphs.relations": "hgt",
        "graphs.clouds": "meshgraphnet dgcnn pointnet",
        "graphs.mini_batches": "sampled_sage sampled_gat",
    },
    "geometry": {
        "geometry.bodies": "smpl mesh frames",
        "geometry.rendering": "splat nerf",
        "geometry.perception": "pillars bev_pool point_groups",
        "geometry.simulation": "mpm fem",
        "forces.crystals": "lennard_jones",
    },
    "force fields": {"forces.painn": "painn_train", "forces.mace": "mace_train"},
    "small": {
        "graphs.mini_batches": "molecule_gine molecule_pna",
        "geometry.bodies": "smpl_single",
        "forces.crystals": "lennard_jones_small",
        "forces.painn": "painn_md",
    },
    "further": {
        "graphs.rewritten": "gcn_index_sum gcn_index_sum_bf16",
        "forces.molecules": "schnet e3nn_network",
        "language": "qwen3_moe llama_decode",
        "geometry.bodies": "skinning",
        "geometry.perception": "camera_lift",
    },
    "compiled": {"graphs.full_batch": "gat_no_loops"},
}

PROGRAMS = {
    name: Program(group, name, module)
    for group, modules in _GROUPS.items()
    for module, names in modules.items()
    for name in names.split()
}

# The published comparison of the backend with inductor.
COMPILED_GROUP = ("gat_no_loops", "gatv2", "transformer", "sage_max", "pna", "splat", "fem", "mpm")
# torch.compile has no double backward.
NEVER_COMPILED = ("schnet", "e3nn_network")


def select_programs(pattern: str = "", *, compiling: bool = False) -> list[Program]:
    """The programs where `pattern` is found in "programs <group> <name>".

    The group "compiled" exists only when `compiling`, and shares programs with the others.
    """

    def matches(program: Program) -> bool:
        groups = {program.group} - {"compiled"}
        if compiling and program.name in COMPILED_GROUP:
            groups.add("compiled")
        return any(re.search(pattern, f"programs {group} {program.name}") for group in groups)

    return list(filter(matches, PROGRAMS.values()))
