"""Pieces that the kernels share."""

import triton
import triton.language as tl
from triton.language.extra import cuda


@triton.jit
def await_inputs(OVERLAP: tl.constexpr) -> None:
    """On Hopper, let the next kernel be launched while this one runs. Call it before any load or store."""
    if OVERLAP:
        cuda.gdc_wait()
        cuda.gdc_launch_dependents()


@triton.jit
def store(pointers: tl.tensor, value: tl.tensor, mask: tl.tensor, fp8_gain: tl.tensor) -> None:
    """Write in the form that the reader takes. FP8 saturates."""
    if pointers.dtype.element_ty == tl.float8e4nv:
        value = tl.clamp(value * fp8_gain, -448.0, 448.0, propagate_nan=tl.PropagateNan.ALL)
    tl.store(pointers, value.to(pointers.dtype.element_ty), mask)
