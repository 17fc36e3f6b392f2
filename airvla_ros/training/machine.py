"""Where and how the network is trained: the device, the precision, and the processes that share each batch."""

import gc
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint

from airvla_ros.model.gemma import ExpertLayer, PrefixLayer
from airvla_ros.model.network import Network
from airvla_ros.model.ops import Ops
from airvla_ros.model.siglip import SiglipLayer
from airvla_ros.model.weights import assemble, is_bulk
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.progress import console
from airvla_ros.training.muon import fastest_dtype
from airvla_ros.training.objective import Objective
from airvla_ros.training.presets import Preset

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
_PATIENCE = timedelta(hours=24)  # the others wait while the first process trains the stem or writes a checkpoint
_MOST_WORKERS = 8


@dataclass(frozen=True)
class Resources:
    """Choices that change the time and memory that training takes, and its result only by rounding."""

    accumulate: int = 1
    recompute: bool | None = None  # None leaves it to the preset, as with save_every
    fsdp: bool = False
    workers: int | None = None
    save_every: int | None = None


def _layers(network: Network) -> list[nn.Module]:
    return [module for module in network.modules() if isinstance(module, SiglipLayer | PrefixLayer | ExpertLayer)]


def working_copy(network: Network, trained: str, preset: Preset, device: torch.device) -> Network:
    """The part named `trained` gets gradients and stays fp32. The frozen bulk is held in the preset's precision."""
    dtype = _DTYPES[preset.precision]
    tensors = {
        name: tensor.to(
            device, torch.float32 if name.startswith(trained) or not is_bulk(name, tensor) else dtype, copy=True
        )
        for name, tensor in network.state_dict().items()
    }
    working = assemble(network.config, tensors).train().requires_grad_(False)
    for buffer in working.buffers():  # those that no file holds were made on the CPU
        buffer.data = buffer.to(device)
    working.get_submodule(trained).requires_grad_()
    working.ops = Ops(dtype)
    if preset.recompute and not trained:  # a frozen trunk keeps no activations anyway
        for layer in _layers(working):
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    return working


class Machine:
    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        # Some variants leave weights unused, and so does a stem whose features are cached.
        ddp = DistributedDataParallelKwargs(find_unused_parameters=True, gradient_as_bucket_view=True)
        gpu = torch.cuda.is_available()
        group = InitProcessGroupKwargs(timeout=_PATIENCE)
        self._accelerator = Accelerator(cpu=not gpu, mixed_precision="no", kwargs_handlers=[ddp, group])
        self.device, self.processes = self._accelerator.device, self._accelerator.num_processes
        self.is_main = self._accelerator.is_main_process
        self.main_first = self._accelerator.main_process_first
        self.wait = self._accelerator.wait_for_everyone
        self.dtype = fastest_dtype(self.device)
        if not self.is_main:
            console.quiet = True
        if resources.fsdp and self.processes == 1:
            raise InputError("--fsdp shards over several processes; start them with torchrun")
        if gpu:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True, warn_only=True)

    @property
    def workers(self) -> int:
        if self.resources.workers is not None:
            return self.resources.workers
        cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return min(max(cores - 1, 1), _MOST_WORKERS)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def shares(self, batch: int) -> list[Tensor]:
        """The places in a batch of the frames of each of this process's passes."""
        passes = self.resources.accumulate
        if self.processes * passes > batch:
            raise InputError(f"{self.processes} processes with --accumulate {passes} cannot share a batch of {batch}")
        parts = torch.arange(batch).tensor_split(self.processes * passes)
        return list(parts[self._accelerator.process_index :: self.processes])

    def mean(self, value: Tensor) -> float:
        """Over the processes."""
        return float(self._accelerator.reduce(value, "mean"))

    @contextmanager
    def prepared(
        self, network: Network, trained: str, cached: bool, preset: Preset
    ) -> Iterator[tuple[nn.Module, nn.Module]]:
        """The objective of a copy of `network`, shared among the processes, and that copy's trained part."""
        sharded = self.resources.fsdp and not (trained or cached)  # nano, or the decoders, are too small to be worth it
        # Sharding moves a layer at a time, so that the whole never has to fit one device.
        working = working_copy(network, trained, preset, torch.device("cpu") if sharded else self.device)
        objective = Objective(working, cached)
        if sharded:
            # accelerate's own FSDP plugin does nothing on a CPU, where this is tested.
            mesh = init_device_mesh(self.device.type, (self.processes,))
            warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view")  # none is written into
            for module in (*_layers(working), objective):
                fully_shard(module, mesh=mesh, reshard_after_forward=True)
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        try:
            yield objective if sharded else self._accelerator.prepare(objective), working.get_submodule(trained)
        finally:
            self._accelerator.free_memory()
            working.to("meta")  # the next stage needs the room, whoever still refers to it
            gc.collect()

    def close(self) -> None:
        self._accelerator.end_training()
