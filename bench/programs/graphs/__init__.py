"""PyG's layers on synthetic graphs, without dropout. They train under bfloat16 autocast."""
