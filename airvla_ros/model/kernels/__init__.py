"""Fused Triton kernels: drop-in twins of the ops in `model/ops.py`, which are their references."""
