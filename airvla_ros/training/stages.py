"""The optimisation loop that every stage shares, with a checkpoint to resume from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from airvla_ros.spec.files import atomic
from airvla_ros.spec.progress import console, progress

_CLIP_NORM = 1.0
_CHECKPOINT_STEPS = 250


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    peak_rate: float
    warmup: int
    final_rate: float

    def rate(self, step: int) -> float:
        if step < self.warmup:
            return self.peak_rate * (step + 1) / self.warmup
        done = (step - self.warmup) / (self.steps - self.warmup)
        return self.final_rate + (self.peak_rate - self.final_rate) * (1 + math.cos(math.pi * done)) / 2

    def scaled(self, factor: float) -> "Schedule":
        steps = max(round(self.steps * factor), 1)
        return Schedule(steps, self.batch, self.peak_rate, int(self.warmup * factor), self.final_rate)


def optimise(
    trained: nn.Module, loss: Callable[[int], Tensor], schedule: Schedule, checkpoint: Path, seed: int
) -> None:
    """Minimise `loss(batch size)` over `trained`. Each step seeds itself, so a resumed run ends the same."""
    parameters = dict(trained.named_parameters())
    optimiser = torch.optim.AdamW(parameters.values(), betas=(0.9, 0.95), weight_decay=0.01, fused=True)
    first = _restore(checkpoint, parameters, optimiser) if checkpoint.exists() else 0
    losses = []
    for step in progress(range(first, schedule.steps), checkpoint.stem, schedule.steps - first):
        torch.manual_seed(seed * 1_000_003 + step)
        optimiser.param_groups[0]["lr"] = schedule.rate(step)
        optimiser.zero_grad()
        value = loss(schedule.batch)
        value.backward()
        nn.utils.clip_grad_norm_(parameters.values(), _CLIP_NORM, error_if_nonfinite=True)
        optimiser.step()
        losses.append(value.item())
        if (step + 1) % _CHECKPOINT_STEPS == 0 or step + 1 == schedule.steps:
            _save(checkpoint, step + 1, parameters, optimiser)
            console.print(f"{checkpoint.stem}: step {step + 1}, loss {sum(losses) / len(losses):.4f}")
            losses.clear()


def _save(path: Path, step: int, parameters: dict[str, nn.Parameter], optimiser: torch.optim.Optimizer) -> None:
    tensors = {"step": torch.tensor(step)}
    for name, parameter in parameters.items():
        for part, tensor in {"value": parameter.data, **optimiser.state[parameter]}.items():
            tensors[f"{name}:{part}"] = tensor.contiguous()
    with atomic(path) as draft:
        save_file(tensors, draft, metadata={"format_version": "1"})


def _restore(path: Path, parameters: dict[str, nn.Parameter], optimiser: torch.optim.Optimizer) -> int:
    tensors = load_file(path)
    step = int(tensors.pop("step"))
    for key, tensor in tensors.items():
        name, part = key.split(":")
        if part == "value":
            parameters[name].data.copy_(tensor)
        else:
            optimiser.state[parameters[name]][part] = tensor.clone()
    return step
