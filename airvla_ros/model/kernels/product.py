"""One matrix product for every linear layer, with what follows it: bias, GELU, gating or RoPE."""

import triton
import triton.language as tl

from airvla_ros.model.kernels.common import await_inputs, store


@triton.jit
def _gelu(x: tl.tensor) -> tl.tensor:
    return x * tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))  # the tanh form


@triton.jit(do_not_specialize=["rows"])
def product(
    x: tl.tensor,  # [rows, K]
    weight: tl.tensor,  # [N, K]
    scale: tl.tensor,  # [N] for FP8, or None
    bias: tl.tensor,  # [N] or None
    cos: tl.tensor,  # [rows, 2 * PAIR] for RoPE, or None
    sin: tl.tensor,
    out: tl.tensor,  # [SPLITS, rows, N], or half as wide when gated
    rows: tl.tensor,
    fp8_gain: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    THEN: tl.constexpr,  # "", "gelu", "gated" or "rope"
    PAIR: tl.constexpr,  # how far apart the two columns are that gating or RoPE joins
    SPLITS: tl.constexpr,  # of K, so that a product with few rows still fills the GPU
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    FP8_RUN: tl.constexpr,  # terms summed in the tensor cores' short accumulator, or None for their default
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    # Rows vary fastest across programs, so that those which share weights run together.
    row = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    slot = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    split = tl.program_id(2)
    column = tl.minimum(slot, N - 1)
    if PAIR:  # fetch the two columns of a pair side by side, so that one thread holds both
        column = column // 2 // PAIR * 2 * PAIR + column // 2 % PAIR + column % 2 * PAIR

    steps: tl.constexpr = (K + SPLITS * BLOCK_K - 1) // (SPLITS * BLOCK_K)
    k = split * steps * BLOCK_K + tl.arange(0, BLOCK_K)
    x_tile = x + tl.minimum(row, rows - 1)[:, None] * K + k[None, :]
    weight_tile = weight + column[None, :] * K + k[:, None]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range(steps):
        if K % (SPLITS * BLOCK_K) == 0:
            a, b = tl.load(x_tile), tl.load(weight_tile)
        else:
            inside = k < K - step * BLOCK_K
            a, b = tl.load(x_tile, inside[None, :], 0.0), tl.load(weight_tile, inside[:, None], 0.0)
        total = tl.dot(a, b, total, max_num_imprecise_acc=FP8_RUN)
        x_tile += BLOCK_K
        weight_tile += BLOCK_K
    if scale is not None:
        total *= tl.load(scale + column)[None, :]
    if bias is not None:
        total += tl.where(split == 0, tl.load(bias + column), 0.0)[None, :]

    if PAIR:
        first, second = tl.split(tl.reshape(total, (BLOCK_M, BLOCK_N // 2, 2)))
        pair = (tl.program_id(1) * (BLOCK_N // 2) + tl.arange(0, BLOCK_N // 2))[None, :]
        wanted = (row < rows)[:, None] & (pair < N // 2)
        if THEN == "gated":
            store(out + row[:, None] * PAIR + pair, _gelu(first) * second, wanted, fp8_gain)
        else:
            turned = wanted & (pair < N // 2 - PAIR)  # the last head holds the values
            angle = row[:, None] * 2 * PAIR + PAIR + pair % PAIR  # the half in which sin is not negated
            c, s = tl.load(cos + angle, turned, 1.0), tl.load(sin + angle, turned, 0.0)
            place = out + row[:, None] * N + pair // PAIR * 2 * PAIR + pair % PAIR
            store(place, first * c - second * s, wanted, fp8_gain)
            store(place + PAIR, second * c + first * s, wanted, fp8_gain)
    else:
        if THEN == "gelu":
            total = _gelu(total)
        place = out + (split * rows + row)[:, None] * N + slot[None, :]
        store(place, total, (row < rows)[:, None] & (slot < N)[None, :], fp8_gain)
