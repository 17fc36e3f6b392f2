"""Attention with one head of keys and values. It reads the prefix's cache where it lies, and may split the keys."""

import triton
import triton.language as tl

from airvla_ros.model.kernels.common import await_inputs


@triton.jit
def _absorb(
    q: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    stride: tl.tensor,
    bias: tl.tensor,
    offset: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    peak: tl.tensor,
    mass: tl.tensor,
    total: tl.tensor,
    BLOCK_N: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Add the keys from `start` to `end` to a running softmax. Their biases begin at `offset`."""
    width: tl.constexpr = q.shape[1]
    for first in range(start, end, BLOCK_N):
        key = first + tl.arange(0, BLOCK_N)
        inside = key < end
        place = key[:, None] * stride + tl.arange(0, width)[None, :]
        scores = tl.dot(q, tl.trans(tl.load(keys + place, inside[:, None], 0.0))) * width**-0.5
        if bias is not None:
            scores += tl.load(bias + offset + key, inside, 0.0)[None, :]
        scores = tl.where(inside[None, :], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        v = tl.load(values + place, inside[:, None], 0.0)
        total = tl.dot(weights.to(v.dtype), v, total * decay[:, None])
        peak, mass = new_peak, mass * decay + tl.sum(weights, 1)
    return peak, mass, total


@triton.jit(do_not_specialize=["tokens", "past_count"])
def attention(
    queries: tl.tensor,  # [tokens, HEADS * WIDTH]
    keys: tl.tensor,  # [tokens, WIDTH]
    values: tl.tensor,
    past_keys: tl.tensor,  # [past_count, WIDTH] or None
    past_values: tl.tensor,
    bias: tl.tensor,  # [past_count + tokens] or None
    out: tl.tensor,  # [SPLITS, tokens * HEADS, WIDTH]
    log_mass: tl.tensor,  # [SPLITS, tokens * HEADS], or None with one split
    tokens: tl.tensor,
    past_count: tl.tensor,
    query_stride: tl.tensor,
    stride: tl.tensor,
    past_stride: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    SPLITS: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    rows, split = tokens * HEADS, tl.program_id(1)
    row, across = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M), tl.arange(0, WIDTH)[None, :]
    wanted = row < rows
    q = tl.load(queries + (row // HEADS * query_stride + row % HEADS * WIDTH)[:, None] + across, wanted[:, None], 0.0)
    share = tl.cdiv(past_count + tokens, SPLITS)
    start = split * share
    end = tl.minimum(start + share, past_count + tokens)

    peak = tl.full((BLOCK_M,), -3e38, tl.float32)  # under any masked score, yet finite
    mass, total = tl.zeros((BLOCK_M,), tl.float32), tl.zeros((BLOCK_M, WIDTH), tl.float32)
    if past_keys is not None:
        stop = tl.minimum(end, past_count)
        peak, mass, total = _absorb(
            q, past_keys, past_values, past_stride, bias, 0, start, stop, peak, mass, total, BLOCK_N
        )
    start, end = tl.maximum(start - past_count, 0), end - past_count
    peak, mass, total = _absorb(q, keys, values, stride, bias, past_count, start, end, peak, mass, total, BLOCK_N)

    mass = tl.maximum(mass, 1e-30)  # a split may have no keys
    place = split * rows + row
    tl.store(out + place[:, None] * WIDTH + across, (total / mass[:, None]).to(out.dtype.element_ty), wanted[:, None])
    if SPLITS > 1:
        tl.store(log_mass + place, peak + tl.log(mass), wanted)


@triton.jit(do_not_specialize=["rows"])
def join_splits(
    parts: tl.tensor,
    log_mass: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    SPLITS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    row, across = tl.program_id(0), tl.arange(0, WIDTH)
    place = tl.arange(0, SPLITS) * rows + row
    logs = tl.load(log_mass + place)
    weights = tl.exp(logs - tl.max(logs, 0))
    values = tl.load(parts + place[:, None] * WIDTH + across[None, :]).to(tl.float32)
    joined = tl.sum(values * weights[:, None], 0) / tl.sum(weights, 0)
    tl.store(out + row * WIDTH + across, joined.to(out.dtype.element_ty))
