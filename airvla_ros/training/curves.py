"""What a stage tells of itself: TensorBoard curves, and a line at each checkpoint."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import torch
from torch.utils.tensorboard import SummaryWriter

from airvla_ros.spec.progress import console

CURVES_FOLDER = "curves"
_POINTS = 500  # on a curve; writing one at every step would slow the short steps by a tenth
_SLOW_LOADING = 0.1  # of the time


class Curves:
    def __init__(self, checkpoint: Path, first: int, steps: int, writes: bool) -> None:
        self._name, self._stride = checkpoint.stem, max(steps // _POINTS, 1)
        self._recent: dict[str, list[float]] = defaultdict(list)
        # What a killed run logged after its last checkpoint is about to be logged again.
        folder = checkpoint.parent / CURVES_FOLDER / self._name
        self._writer = SummaryWriter(str(folder), purge_step=first + 1, max_queue=1000) if writes else None

    def add(self, step: int, **values: float) -> None:
        for name, value in values.items():
            self._recent[name].append(value)
            if self._writer and step % self._stride == 0:
                self._writer.add_scalar(name, fmean(self._recent[name][-self._stride :]), step)

    def sum_up(self, step: int, held_out_loss: float | None) -> None:
        seconds, waiting = fmean(self._recent["seconds"]), fmean(self._recent["seconds_waiting"])
        parts = [f"step {step}", f"loss {fmean(self._recent['loss']):.4f}"]
        if held_out_loss is not None:
            if self._writer:
                self._writer.add_scalar("held_out_loss", held_out_loss, step)
            parts.append(f"held-out {held_out_loss:.4f}")
        parts.append(f"{seconds:.3f} s a step")
        if torch.cuda.is_initialized():
            parts.append(f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB of GPU memory")
        if waiting > _SLOW_LOADING * seconds:
            parts.append(f"{waiting / seconds:.0%} of the time spent waiting for images (see --workers)")
        console.print(f"{self._name}: {', '.join(parts)}")
        self._recent.clear()
        if self._writer:
            self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
