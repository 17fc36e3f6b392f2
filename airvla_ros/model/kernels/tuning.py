"""Choose among the ways to run an op: each is compared with plain torch on the op's real inputs, then timed."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from airvla_ros.model.ops import FP8
from airvla_ros.spec.errors import one_line
from airvla_ros.spec.files import atomic

_log = logging.getLogger(__name__)
PLAIN = "torch"
# Rounding alone gives about a third of these.
_TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 1.5e-2, FP8: 5e-2}
Run = Callable[[], Any]


class Trial(NamedTuple):
    op: str
    way: str
    error: float | None = None  # None if it did not run
    microseconds: float | None = None
    fault: str = ""
    too_large: bool = False  # for this GPU, which is no fault of the kernel's


def _tensors(result: Any) -> Iterator[Tensor]:
    if isinstance(result, Tensor):
        yield result
    else:
        for part in result:
            yield from _tensors(part)


def _error(result: Any, expected: Any) -> float:
    errors = []
    for ours, theirs in zip(_tensors(result), _tensors(expected), strict=True):
        ours, theirs = ours.float().reshape(-1, *theirs.shape).sum(0), theirs.float()  # a branch comes in parts
        errors.append((ours - theirs).norm() / theirs.norm().clamp(min=1e-30))
    return float(torch.stack(errors).max())


class Tuner:
    """Without a `timer` it checks every way and takes the first kernel that is right. Choices persist in `file`."""

    def __init__(self, timer: Callable[[Run], float] | None = None, file: Path | None = None) -> None:
        self.trials: list[Trial] = []
        self.chosen: dict[str, str] = {}
        self._timer, self._file = timer, file
        if file is not None:
            with suppress(OSError, ValueError, TypeError):
                self.chosen = dict(json.loads(file.read_text()))

    def run(self, op: str, dtype: torch.dtype, plain: Run, kernels: Mapping[str, Run]) -> Any:
        ways = {**kernels, PLAIN: plain}
        if self.chosen.get(op) not in ways:
            expected = plain()
            tolerance = _TOLERANCE[FP8 if any(part.dtype == FP8 for part in _tensors(expected)) else dtype]
            trials = [self._try(op, way, run, expected, tolerance) for way, run in ways.items()]
            self.trials += trials
            right = [trial for trial in trials if not trial.fault]
            self.chosen[op] = min(right, key=lambda trial: trial.microseconds or 0).way if right else PLAIN
            if self._file is not None:
                with atomic(self._file) as draft:
                    draft.write_text(json.dumps(self.chosen, indent=1))
        return ways[self.chosen[op]]()

    def _try(self, op: str, way: str, run: Run, expected: Any, tolerance: float) -> Trial:
        try:
            if (error := _error(run(), expected)) <= tolerance:
                return Trial(op, way, error, self._timer(run) if self._timer else None)
            trial = Trial(op, way, error, fault=f"off by {error:.2g}")
        except Exception as failure:  # Triton's compiler and the driver raise anything
            trial = Trial(op, way, fault=one_line(failure), too_large=type(failure).__name__ == "OutOfResources")
        _log.log(logging.DEBUG if trial.too_large else logging.WARNING, "%s is not run as %s: %s", op, way, trial.fault)
        return trial
