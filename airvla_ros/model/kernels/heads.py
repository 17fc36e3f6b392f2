"""What ends each Euler step, in fp32: the decoders' layers, the mix of the experts, and the step itself.

All are far too small for the tensor cores to matter.
"""

import triton
import triton.language as tl

from airvla_ros.model.kernels.common import await_inputs, loads_first


@triton.jit(do_not_specialize=["rows"])
def dense(
    parts: tl.tuple,  # each [rows, its width]; side by side they are the input
    weight: tl.tensor,  # [N, K]
    bias: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    BLOCKS: tl.constexpr,  # four numbers for each block of K: its part, its first column there and here, and its width
    STRIDES: tl.constexpr,  # of each part's rows
    N: tl.constexpr,
    K: tl.constexpr,
    RELU: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    column = (tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    k = tl.arange(0, BLOCK_K)[None, None, :]
    shift, weights, inputs = tl.load(bias + column, column < N), (), ()
    for block in tl.static_range(0, len(BLOCKS), 4):
        inside = (k < BLOCKS[block + 3]) & (column < N)[:, :, None]
        weights += (tl.load(weight + column[:, :, None] * K + BLOCKS[block + 2] + k, inside, 0.0),)
    await_inputs(OVERLAP)
    for block in tl.static_range(0, len(BLOCKS), 4):
        place = parts[BLOCKS[block]] + row[:, :, None] * STRIDES[BLOCKS[block]] + BLOCKS[block + 1] + k
        inputs += (tl.load(place, (k < BLOCKS[block + 3]) & (row < rows)[:, :, None], 0.0),)
    loads_first()
    terms = tl.zeros((BLOCK_M, BLOCK_N, BLOCK_K), tl.float32)
    for block in tl.static_range(len(inputs)):
        terms += inputs[block] * weights[block]
    total = tl.sum(terms, 2) + shift
    if RELU:
        total = tl.maximum(total, 0.0, propagate_nan=tl.PropagateNan.ALL)
    tl.store(out + row * N + column, total, (row < rows) & (column < N))


@triton.jit
def mix(
    logits: tl.tensor,  # [rows, EXPERTS]
    routing: tl.tensor,  # [EXPERTS] or None
    proposals: tl.tensor,  # [rows, EXPERTS, MIXED]
    rest: tl.tensor,  # [rows, WIDTH - MIXED] or None
    out: tl.tensor,  # [rows, WIDTH]
    weights_out: tl.tensor,
    REST_STRIDE: tl.constexpr,
    EXPERTS: tl.constexpr,
    MIXED: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_EXPERTS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    row, expert, across = tl.program_id(0), tl.arange(0, BLOCK_EXPERTS), tl.arange(0, BLOCK_WIDTH)
    place, real = row * EXPERTS + expert, expert < EXPERTS
    scores = tl.load(logits + place, real, -float("inf"))
    if routing is not None:
        scores += tl.load(routing + expert, real, 0.0)
    proposed = tl.load(proposals + place[:, None] * MIXED + across, real[:, None] & (across < MIXED), 0.0)
    kept = (across >= MIXED) & (across < WIDTH)
    others = 0.0 if rest is None else tl.load(rest + row * REST_STRIDE + across - MIXED, kept, 0.0)
    weights = tl.exp(scores - tl.max(scores, 0))
    weights /= tl.sum(weights, 0)
    tl.store(weights_out + place, weights, real)
    tl.store(out + row * WIDTH + across, tl.sum(weights[:, None] * proposed, 0) + others, across < WIDTH)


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
