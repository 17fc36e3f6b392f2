"""`Ops` on Triton kernels, for one observation at a time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from airvla_ros.model.kernels import rows as row_kernels
from airvla_ros.model.kernels.attention import attention, join_splits
from airvla_ros.model.kernels.product import product
from airvla_ros.model.kernels.tiles import Tile, attention_tiles, product_tiles
from airvla_ros.model.kernels.tuning import Tuner
from airvla_ros.model.ops import EPSILON, FP8, Activation, Fp8Linear, KeysAndValues, Linear, Norm, Ops, Rotation, Stream
from airvla_ros.spec.network import EULER_STEPS

_LONG_FP8_SUM = 4608  # terms; beyond this the tensor cores' short accumulator loses percents


def _rows(x: Tensor) -> int:
    return x.numel() // x.shape[-1]


def _size(rows: int) -> str:
    """Row counts that are tuned alike."""
    return f"<={triton.next_power_of_2(max(rows, 16))} rows"


def _dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


class FusedOps(Ops):
    """`overlap` is programmatic dependent launch, which needs sm_90."""

    def __init__(self, dtype: torch.dtype, tuner: Tuner, overlap: bool = False) -> None:
        super().__init__(dtype)
        self.tuner, self._overlap, self._plain = tuner, overlap, Ops(dtype)

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        kernel[grid](*arguments, **options)

    def _launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        options |= {"launch_pdl": True} if self._overlap else {}
        self.launch(kernel, grid, *arguments, OVERLAP=self._overlap, enable_fp_fusion=True, **options)

    def _best(self, op: str, plain: Callable[[], Any], fused: Callable[[Any], Any], tiles: Sequence[Any]) -> Any:
        return self.tuner.run(op, self.dtype, plain, {str(tile): functools.partial(fused, tile) for tile in tiles})

    def _form(self, reader: Linear | None) -> tuple[torch.dtype, float]:
        return (FP8, reader.input_gain) if isinstance(reader, Fp8Linear) else (self.dtype, 1.0)

    def normalise(self, stream: Stream, norm: Norm, reader: Linear | None = None) -> tuple[Tensor, Tensor]:
        x, rows, width = stream.x.contiguous(), _rows(stream.x), stream.x.shape[-1]
        dtype, gain = (torch.float32, 1.0) if reader is None else self._form(reader)
        parts = 0 if stream.branch is None else stream.branch.numel() // x.numel()

        def fused(warps: int) -> tuple[Tensor, Tensor]:
            summed, out = torch.empty_like(x) if parts else x, torch.empty_like(x, dtype=dtype)
            inputs = map(_dense, (x, stream.branch, stream.gate, norm.weight, norm.shift))
            sizes = norm.kind, EPSILON, parts, width, triton.next_power_of_2(width)
            self._launch(
                row_kernels.add_and_normalise, (rows,), *inputs, summed, out, rows, gain, *sizes, num_warps=warps
            )
            return summed, out

        op = f"{norm.kind} norm {width}, {parts} parts to {dtype}, {_size(rows)}"
        return self._best(op, lambda: self._plain.normalise(stream, norm, reader), fused, (4, 8))

    def project(self, x: Tensor, layer: Linear, activation: Activation = None, reader: Linear | None = None) -> Tensor:
        return self._tuned_product(
            x, layer, activation or "", reader, lambda: self._plain.project(x, layer, activation, reader)
        )

    def branch(self, x: Tensor, layer: Linear) -> Tensor:
        return self._tuned_product(x, layer, "branch", None, lambda: self._plain.branch(x, layer))

    def project_qkv(self, x: Tensor, layer: Linear, rotation: Rotation) -> tuple[Tensor, KeysAndValues]:
        return self._tuned_product(
            x, layer, "rope", None, lambda: self._plain.project_qkv(x, layer, rotation), rotation
        )

    def _tuned_product(
        self,
        x: Tensor,
        layer: Linear,
        then: str,
        reader: Linear | None,
        plain: Callable[[], Any],
        rotation: Rotation | None = None,
    ) -> Any:
        (n, k), rows, (dtype, gain) = layer.weight.shape, _rows(x), self._form(reader)
        scale = layer.scale if isinstance(layer, Fp8Linear) else None
        cos, sin = map(_dense, rotation or (None, None))
        head = rotation.cos.shape[-1] if rotation else 0
        pair = n // 2 if then == "gated" else head // 2

        def fused(tile: Tile) -> Any:
            shape = (*x.shape[:-1], pair if then == "gated" else n)
            out = (
                x.new_empty(shape, dtype=dtype)
                if tile.splits == 1
                else x.new_empty(tile.splits, *shape, dtype=torch.float32)
            )
            self._launch(
                product,
                (triton.cdiv(rows, tile.m), triton.cdiv(n, tile.n), tile.splits),
                *(x.contiguous(), layer.weight, scale, layer.bias, cos, sin, out, rows, gain),
                *(n, k, then.removeprefix("branch"), pair, tile.splits, tile.m, tile.n, tile.k),
                FP8_RUN=tile.k if scale is not None and k > _LONG_FP8_SUM else None,
                num_warps=tile.warps,
                num_stages=tile.stages,
            )
            if rotation is None:
                return out
            queries, keys, values = out.split([n - 2 * head, head, head], -1)
            return queries, KeysAndValues(keys, values)

        op = f"{then or 'plain'} product {k}x{n}, {layer.weight.dtype} to {dtype}, {_size(rows)}"
        return self._best(op, plain, fused, product_tiles(rows, then == "branch", scale is not None))

    def attend(self, queries: Tensor, own: KeysAndValues, past: KeysAndValues | None, bias: Tensor | None) -> Tensor:
        tokens, width = own.keys.shape[1:]
        heads, past_count = queries.shape[-1] // width, past.keys.shape[1] if past else 0
        own, past = _same_stride(own), past and _same_stride(past)

        def fused(tile: Tile) -> Tensor:
            rows, out = tokens * heads, queries.new_empty(queries.shape)
            parts = out if tile.splits == 1 else out.new_empty(tile.splits, rows, width)
            log_mass = None if tile.splits == 1 else out.new_empty(tile.splits, rows, dtype=torch.float32)
            self._launch(
                attention,
                (triton.cdiv(rows, tile.m), tile.splits),
                *(queries, *own, *(past or (None, None)), _dense(bias), parts, log_mass, tokens, past_count),
                *(queries.stride(1), own.keys.stride(1), (past or own).keys.stride(1)),
                *(heads, width, tile.splits, tile.m, tile.n),
                num_warps=tile.warps,
                num_stages=tile.stages,
            )
            if tile.splits > 1:
                self._launch(join_splits, (rows,), parts, log_mass, out, rows, width, tile.splits)
            return out

        op = f"attention {heads}x{width}, {_size(tokens)} on <={triton.next_power_of_2(past_count + tokens)} keys"
        tiles = attention_tiles(tokens) if width >= 16 and width == triton.next_power_of_2(width) else []
        return self._best(op, lambda: self._plain.attend(queries, own, past, bias), fused, tiles)

    def advance(self, x: Tensor, velocity: Tensor, guide: Tensor, pull: Tensor, schedule: Tensor) -> Tensor:
        inputs = x, velocity, guide, pull, schedule

        def fused(block: int) -> Tensor:
            out, count = x.new_empty(x.shape), x.numel()
            self._launch(
                row_kernels.advance, (triton.cdiv(count, block),), *map(_dense, inputs), out, count, EULER_STEPS, block
            )
            return out

        return self._best("euler step", lambda: self._plain.advance(*inputs), fused, (256,))


def _same_stride(pair: KeysAndValues) -> KeysAndValues:
    """The fused projection leaves them so. The plain one, which the tuner may prefer, does not."""
    if pair.keys.stride() == pair.values.stride():
        return pair
    return KeysAndValues(pair.keys.contiguous(), pair.values.contiguous())
