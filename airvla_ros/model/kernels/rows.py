"""The kernels that work a row, or a value, at a time."""

import triton
import triton.language as tl

from airvla_ros.model.kernels.common import await_inputs, store


@triton.jit(do_not_specialize=["rows"])
def add_and_normalise(
    x: tl.tensor,  # [rows, WIDTH]
    branch: tl.tensor,  # [PARTS, rows, WIDTH] or None
    gate: tl.tensor,  # [WIDTH] or None
    weight: tl.tensor,
    shift: tl.tensor,  # [WIDTH] or None
    summed: tl.tensor,  # like x; written only with a branch
    out: tl.tensor,
    rows: tl.tensor,
    fp8_gain: tl.tensor,
    KIND: tl.constexpr,
    EPSILON: tl.constexpr,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    across = tl.arange(0, BLOCK)
    place, inside = tl.program_id(0) * WIDTH + across, across < WIDTH
    value = tl.load(x + place, inside, 0.0)
    if branch is not None:
        added = tl.zeros((BLOCK,), tl.float32)
        for part in tl.static_range(PARTS):
            added += tl.load(branch + part * rows * WIDTH + place, inside, 0.0).to(tl.float32)
        if gate is not None:
            added *= tl.load(gate + across, inside, 0.0)
        value += added
        tl.store(summed + place, value, inside)
    if KIND == "layer":
        value = tl.where(inside, value - tl.sum(value, 0) / WIDTH, 0.0)
    gain = tl.load(weight + across, inside, 0.0)
    if KIND == "gemma":
        gain += 1.0
    value *= tl.rsqrt(tl.sum(value * value, 0) / WIDTH + EPSILON) * gain
    if shift is not None:
        value += tl.load(shift + across, inside, 0.0)
    store(out + place, value, inside, fp8_gain)


@triton.jit
def advance(
    x: tl.tensor,
    velocity: tl.tensor,
    guide: tl.tensor,
    pull: tl.tensor,
    schedule: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    STEPS: tl.constexpr,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = place < count
    now, v = tl.load(x + place, inside), tl.load(velocity + place, inside)
    miss = tl.load(guide + place, inside) - (now - tl.load(schedule) * v)
    v -= tl.load(schedule + 1) * tl.load(pull + place, inside) * miss
    tl.store(out + place, now - v / STEPS, inside)
