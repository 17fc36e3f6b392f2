"""The torch modules on a GPU: one CUDA graph from uint8 images to actions, for each bucket of prompt lengths."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from airvla_ros.engines import cuda_graphs
from airvla_ros.engines.engine import TOLERANCE, Inputs, Reference, relative_error
from airvla_ros.model.flow import Sampler
from airvla_ros.model.fp8 import calibrate_fp8
from airvla_ros.model.network import Network
from airvla_ros.model.ops import Ops
from airvla_ros.model.weights import place
from airvla_ros.spec.bundle import Precision
from airvla_ros.spec.cache import cache_folder
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.signals import Array

_BUCKET = 64  # tokens; the kernels' tiles are at least this tall, so finer buckets would save nothing
_LEAST_ARCHITECTURE = {"fp32": (0, 0), "bf16": (8, 0), "fp8": (8, 9)}

Outputs = tuple[Tensor, ...]  # the actions, the experts' weights, and f_grasp if the network has it


class _HostWords(nn.Module):
    """Stands in for the token table, a gigabyte of which a chunk needs a few rows. Those are uploaded."""

    rows: Tensor

    def forward(self, tokens: Tensor) -> Tensor:
        return self.rows[None]


@dataclass
class _Plan:
    host: dict[str, Tensor]
    device: dict[str, Tensor]
    replay: Callable[[], None]
    outputs: Outputs


class Gpu:
    """All that the engine asks of CUDA."""

    device = "cuda"

    def __init__(self, precision: Precision) -> None:
        if not torch.cuda.is_available():
            raise InputError("cuda was requested, but torch finds no GPU; cpu would be the active provider")
        self._architecture = torch.cuda.get_device_capability()
        if self._architecture < _LEAST_ARCHITECTURE[precision]:
            raise InputError(f"the {torch.cuda.get_device_name()} has no {precision}")
        torch.cuda.empty_cache()  # of an engine that was refused
        self._pool = torch.cuda.graph_pool_handle()

    def fused_ops(self, remember: bool = True) -> Ops:
        import triton

        from airvla_ros.model.kernels import fused
        from airvla_ros.model.kernels.tuning import Tuner

        sources = b"".join(path.read_bytes() for path in sorted(Path(fused.__file__).parent.glob("*.py")))
        setting = f"{torch.cuda.get_device_name()} {torch.__version__} {triton.__version__}".encode()
        folder = cache_folder("tuning") if remember else None
        file = folder and folder / f"{hashlib.sha256(setting + sources).hexdigest()[:16]}.json"
        return fused.FusedOps(torch.bfloat16, Tuner(cuda_graphs.cold_microseconds, file), self._architecture >= (9, 0))

    def staging(self, tensor: Tensor) -> Tensor:
        return tensor.pin_memory()

    def capture(self, work: Callable[[], Outputs]) -> tuple[Callable[[], None], Outputs]:
        # cuDNN would round the patches' convolution to TF32.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return cuda_graphs.capture(work, self._pool)


class CudaEngine:
    """It takes `network` over. Nothing is kept from one observation to the next but buffers."""

    def __init__(
        self,
        network: Network,
        reference: Reference,
        precision: Precision,
        fused: bool,
        max_tokens: int,
        gpu: Gpu | None = None,
    ) -> None:
        self.description = f"torch (cuda, {precision}{', fused' * fused})"
        self._gpu, self._precision = gpu or Gpu(precision), precision
        self._plain = network.ops = Ops(torch.float32 if precision == "fp32" else torch.bfloat16)
        self._plans: dict[tuple[int, ...], _Plan] = {}
        self._outputs: Outputs = ()
        self.sampler = Sampler(network.requires_grad_(False))
        # The scene stem keeps its own few words on the GPU.
        self._table = (
            network.words.weight.data if hasattr(network, "words") else torch.zeros(network.config.vocabulary, 1)
        )
        self._words = _HostWords()
        del network.time  # tabulated
        network.add_module("words", self._words)
        place(network, self._gpu.device, self._plain.dtype)
        self.sampler.to(self._gpu.device)
        if precision == "fp8":
            # Half of the reference, so that the check also meets observations that the scales have not.
            seen = reference.cases[: max(len(reference.cases) // 2, 1)]
            calibrate_fp8(network, lambda: [self._chunk(self.arguments(inputs)) for inputs, _ in seen])
        if fused:
            network.ops = self._gpu.fused_ops()
        # The state changes the prompt's length in flight, when there is no time to capture.
        example = reference.cases[-1][0]
        for length in range(_BUCKET, max_tokens + _BUCKET, _BUCKET):
            self._plan(example._replace(tokens=example.tokens[:length]), length)

    def run(self, inputs: Inputs) -> tuple[Array, Array]:
        length = _bucket(inputs)
        return self._replay(self._plan(inputs, length), inputs, length)

    def route(self, bias: Array) -> None:
        self.sampler.routing.copy_(torch.from_numpy(bias))

    def grasp_features(self) -> Array:
        return self._outputs[2].to("cpu", copy=True).numpy()

    def arguments(self, inputs: Inputs, length: int | None = None) -> dict[str, Tensor]:
        """The sampler's arguments on the GPU."""
        tensors = self._host_tensors(inputs, length or _bucket(inputs))
        arguments = {name: tensor.to(self._gpu.device, copy=True) for name, tensor in tensors.items()}
        self._words.rows = arguments["words"]
        return arguments

    def _chunk(self, arguments: dict[str, Tensor]) -> Outputs:
        self._words.rows = arguments["words"]
        outputs = self.sampler.forward(**{name: tensor for name, tensor in arguments.items() if name != "words"})
        return tuple(output for output in outputs if output is not None)

    def _host_tensors(self, inputs: Inputs, length: int) -> dict[str, Tensor]:
        tensors = {name: torch.tensor(array) for name, array in inputs.padded(length).items()}
        return tensors | {"words": self._table[tensors["tokens"]]}

    def _replay(self, plan: _Plan, inputs: Inputs, length: int) -> tuple[Array, Array]:
        arrays = inputs.padded(length)
        torch.index_select(self._table, 0, torch.from_numpy(arrays["tokens"]), out=plan.host["words"])
        for name, array in arrays.items():
            plan.host[name].numpy()[...] = array
        for name, tensor in plan.host.items():
            plan.device[name].copy_(tensor, non_blocking=True)
        plan.replay()
        actions, weights = (output.to("cpu", copy=True).numpy() for output in plan.outputs[:2])
        self._outputs = plan.outputs  # f_grasp stays on the GPU unless it is asked for
        return actions, weights

    def _plan(self, inputs: Inputs, length: int) -> _Plan:
        shape = len(inputs.images), length, len(inputs.noise)
        if shape not in self._plans:
            arguments, network = self.arguments(inputs, length), self.sampler.network
            host = {name: self._gpu.staging(tensor) for name, tensor in self._host_tensors(inputs, length).items()}
            ops, network.ops = network.ops, self._plain
            expected = self._chunk(arguments)[0].cpu().numpy()
            network.ops = ops
            plan = _Plan(host, arguments, *self._gpu.capture(lambda: self._chunk(arguments)))
            # The bundle's reference covers only its own shapes. Either side may be off by the tolerance.
            if (
                not (error := relative_error(self._replay(plan, inputs, length)[0], expected))
                <= 2 * TOLERANCE[self._precision]
            ):
                raise InputError(
                    f"{self.description} is off plain torch by {error:.2g} at {shape[0]} views, {length} tokens"
                )
            self._plans[shape] = plan
        return self._plans[shape]


def _bucket(inputs: Inputs) -> int:
    return -(-len(inputs.tokens) // _BUCKET) * _BUCKET
