"""3D vision and simulation in plain PyTorch. No code is taken from the projects that are named."""
