"""The tilings to try. Each was the fastest for some op on an H100, or is small enough for any GPU."""

from typing import NamedTuple

import triton

_FEW_ROWS = 64  # the expert's chunk, whose products are bound by latency and by reading the weights


class Tile(NamedTuple):
    m: int
    n: int
    k: int = 0
    splits: int = 1
    warps: int = 4
    stages: int = 3
    tma: bool = False
    persistent: bool = False

    def __str__(self) -> str:
        name = "x".join(map(str, filter(None, self[:3]))) + f"/{self.splits} w{self.warps} s{self.stages}"
        return name + " tma" * self.tma + " persistent" * self.persistent


def _for_few_rows(k: int, may_split: bool, line: int, tma: bool) -> list[Tile]:
    if not may_split:
        return [
            Tile(64, 64, 2 * line),
            Tile(64, 64, 2 * line, stages=4),
            Tile(64, 64, line, stages=7),
            Tile(64, 32, 2 * line, stages=4, tma=tma),
        ]
    # With one block of K in a split, the weights load while the kernel before still runs.
    eighth = max(triton.next_power_of_2(k) // 8, line)
    return [
        Tile(64, 64, 2 * line, 8, tma=tma),
        Tile(64, 32, 2 * line, 4, stages=5),
        Tile(64, 64, eighth, 8, stages=1, tma=tma),
        Tile(64, 32, 2 * eighth, 4, stages=1, tma=tma),
    ]


def _for_many_rows(n: int, k: int, may_split: bool, line: int, tma: bool) -> list[Tile]:
    square, wide = Tile(128, 128, line, warps=8, tma=tma), Tile(128, 256, line, warps=8, stages=3 + tma, tma=tma)
    if may_split:
        deep = square._replace(stages=5)
        long = [wide._replace(splits=2), wide._replace(splits=4)] if k > 8192 else []
        return [square, deep, deep._replace(splits=2), *long]
    if tma and n > 8192:  # several rounds of tiles
        return [square, wide._replace(persistent=True), wide._replace(persistent=True, stages=3)]
    return [square, square._replace(warps=4), wide, wide._replace(m=64, stages=5)]


def product_tiles(rows: int, n: int, k: int, itemsize: int, may_split: bool, tma: bool) -> list[Tile]:
    line = 128 // itemsize  # terms in a cache line
    return _for_few_rows(k, may_split, line, tma) if rows <= _FEW_ROWS else _for_many_rows(n, k, may_split, line, tma)


def attention_tiles(tma: bool) -> list[Tile]:
    return [Tile(64, 32, stages=2), Tile(64, 64, tma=tma), Tile(128, 64, warps=8, tma=tma)]


# `n` keys of the prefix to a program, or `k` of the chunk's own.
CACHED_ATTENTION_TILES = [Tile(64, 64, 32), Tile(64, 128, 32), Tile(32, 64, 64)]


def dense_tiles(width: int) -> list[Tile]:
    """For an input whose widest part is `width`."""
    if width <= 128:
        return [Tile(8, 32, 32), Tile(4, 4, 128, warps=1)]
    return [Tile(8, 2, 256), Tile(4, 2, 256, warps=2)]
