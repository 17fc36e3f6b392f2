"""A stage's checkpoint: its step, weights and optimiser state, in one safetensors file whatever the sharding."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor

from airvla_ros.model.weights import read_tensors
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import atomic


def whole(tensor: Tensor) -> Tensor:
    """Gathered, if FSDP has sharded it. Every process must then call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _placed(tensor: Tensor, like: Tensor) -> Tensor:
    tensor = tensor.to(like.device, copy=True)
    if isinstance(like, DTensor) and tensor.shape == like.shape:
        return distribute_tensor(tensor, like.device_mesh, like.placements, src_data_rank=None)
    return tensor


def _read(path: Path) -> tuple[int, dict[str, Tensor]]:
    tensors = read_tensors(path)
    if "step" not in tensors:
        raise InputError(f"{path} is not a training checkpoint")
    return int(tensors.pop("step")), tensors


def steps_done(path: Path) -> int:
    return _read(path)[0] if path.exists() else 0


def weights(path: Path) -> dict[str, Tensor]:
    """Mapped from the file."""
    return {key.removesuffix(":value"): tensor for key, tensor in _read(path)[1].items() if key.endswith(":value")}


def save(path: Path, step: int, trained: nn.Module, optimiser: torch.optim.Optimizer, writes: bool) -> None:
    tensors = {"step": torch.tensor(step)}
    for name, value in trained.state_dict(keep_vars=True).items():
        for part, tensor in {"value": value.detach(), **optimiser.state.get(value, {})}.items():
            gathered = whole(tensor)
            if writes:
                tensors[f"{name}:{part}"] = gathered.cpu().contiguous()
    if writes:
        with atomic(path) as draft:
            save_file(tensors, draft, metadata={"format_version": "1"})


@torch.no_grad()
def restore(path: Path, trained: nn.Module, optimiser: torch.optim.Optimizer) -> int:
    """Return the steps done."""
    values = trained.state_dict(keep_vars=True)
    if {name: value.shape for name, value in values.items()} != {name: t.shape for name, t in weights(path).items()}:
        raise InputError(f"{path} is the checkpoint of another network; remove it to train that stage again")
    step, tensors = _read(path)
    for key, tensor in tensors.items():
        name, part = key.split(":")
        if part == "value":
            values[name].copy_(_placed(tensor, values[name]))
        else:
            optimiser.state[values[name]][part] = _placed(tensor, values[name])
    return step
