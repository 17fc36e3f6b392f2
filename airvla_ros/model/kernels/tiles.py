"""The tilings to try. Each list starts with the safest guess; the tuner drops those that a GPU cannot hold."""

from typing import NamedTuple

_FEW_TOKENS = 64  # the expert's chunk, whose products are bound by reading the weights


class Tile(NamedTuple):
    m: int
    n: int
    k: int = 0
    splits: int = 1
    warps: int = 4
    stages: int = 3

    def __str__(self) -> str:
        return "x".join(map(str, filter(None, self[:3]))) + f"/{self.splits} w{self.warps} s{self.stages}"


def product_tiles(rows: int, may_split: bool, fp8: bool) -> list[Tile]:
    if rows <= _FEW_TOKENS and may_split:
        tiles = [Tile(64, 64, 128, 8), Tile(64, 32, 128, 4, stages=4), Tile(64, 32, 128, 8), Tile(32, 64, 128, 4)]
    elif rows <= _FEW_TOKENS:
        tiles = [Tile(64, 32, 128, stages=5), Tile(64, 64, 128, stages=4), Tile(32, 32, 256), Tile(16, 64, 256)]
    else:
        tiles = [
            Tile(128, 128, 64, warps=8, stages=4),
            Tile(128, 256, 64, warps=8),
            Tile(128, 128, 64),
            Tile(64, 128, 64, stages=4),
        ]
        tiles += [Tile(128, 256, 64, 2, warps=8)] if may_split else []
    return [tile._replace(k=2 * tile.k) if fp8 else tile for tile in tiles]


def attention_tiles(tokens: int) -> list[Tile]:
    if tokens <= _FEW_TOKENS:
        return [Tile(32, 64, splits=8, stages=2), Tile(64, 64, splits=16, stages=1), Tile(16, 64, splits=4, stages=2)]
    return [Tile(64, 64, stages=2), Tile(64, 32), Tile(128, 64, splits=2, warps=8, stages=2)]
