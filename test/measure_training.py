"""Step time and memory of the paper's two stages at full size, on random weights and a random batch.

python test/measure_training.py                  # on one GPU
python test/measure_training.py --tensors-only   # anywhere: the peak of the tensors' sizes, with none allocated
"""

import statistics
import time
import weakref

import torch
from cyclopts import run
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from airvla_ros.model.weights import empty_network, random_network
from airvla_ros.spec.network import PI05, MovementConfig
from airvla_ros.training.flow_stages import TRAINED
from airvla_ros.training.machine import working_copy
from airvla_ros.training.objective import Batch, Objective
from airvla_ros.training.presets import PRESETS
from airvla_ros.training.stages import CLIP_NORM, new_optimiser


def random_batch(frames, views, tokens, device):
    side, chunk = PI05.image_size, (frames, PI05.horizon, PI05.action_width)
    with device:
        return Batch(
            torch.randint(256, (frames, views, side, side, 3), dtype=torch.uint8),
            torch.randint(PI05.vocabulary, (frames, tokens)),
            torch.ones(frames, tokens, dtype=torch.bool),
            torch.randn(frames, 8),
            torch.zeros(frames, 0),
            torch.randn(chunk),
            torch.ones(frames, PI05.horizon, 1),
            torch.randn(chunk),
            torch.rand(frames),
        )


class LiveTensors(TorchDispatchMode):
    """Adds up every tensor's storage for as long as anything holds it."""

    def __init__(self):
        super().__init__()
        self.sizes, self.peak = {}, 0

    def count(self, tensors):
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(tensors) if isinstance(leaf, torch.Tensor)):
            if id(storage) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.sizes.pop, id(storage))
        self.peak = max(self.peak, sum(self.sizes.values()))

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.count(result := operation(*arguments, **options or {}))
        return result


def from_sizes(network, trained, passes):
    """Two passes at most: the second is the first to begin with gradients held."""
    with LiveTensors() as live:
        moments = [torch.zeros_like(weight) for weight in trained.parameters() for _ in range(2)]  # AdamW's
        live.count([*network.parameters(), moments])
        for backward in passes[:2]:
            backward()
    return f"{live.peak / 1e9:.1f} GB at the peak"


def on_gpu(trained, passes):
    optimiser, seconds = new_optimiser(trained, PRESETS["paper"].schedules["stage1"]), []
    torch.cuda.reset_peak_memory_stats()
    for _ in range(5):
        began = time.perf_counter()
        optimiser.zero_grad()
        for backward in passes:
            backward()
        torch.nn.utils.clip_grad_norm_(trained.parameters(), CLIP_NORM)
        optimiser.step()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    return (
        f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB at the peak, {statistics.median(seconds[1:]):.2f} s a step"
    )


def measure(stage, accumulate, views, tokens, tensors_only):
    preset, device = PRESETS["paper"], torch.device("meta" if tensors_only else "cuda")
    config = PI05.model_copy(update={"movement": MovementConfig(experts=1)}) if stage == "stage1" else PI05
    network = working_copy((empty_network if tensors_only else random_network)(config), TRAINED[stage], preset, device)
    trained, objective = network.get_submodule(TRAINED[stage]), Objective(network, cached=False)
    frames = preset.schedules[stage].batch // accumulate
    passes = [lambda: objective(random_batch(frames, views, tokens, device)).backward()] * accumulate
    held = sum(weight.nbytes for weight in network.parameters())
    learning = sum(weight.numel() for weight in trained.parameters())
    cost = from_sizes(network, trained, passes) if tensors_only else on_gpu(trained, passes)
    return f"{stage}, {frames} frames a pass: {learning:,} trained weights, {held / 1e9:.1f} GB of weights, {cost}"


def main(
    *,
    stages: tuple[str, ...] = tuple(TRAINED),
    accumulate: int = 1,
    views: int = 3,
    tokens: int = 200,
    tensors_only: bool = False,
):
    if not (tensors_only or torch.cuda.is_available()):
        raise SystemExit("there is no GPU; --tensors-only needs none")
    for stage in stages:
        print(measure(stage, accumulate, views, tokens, tensors_only), flush=True)


if __name__ == "__main__":
    run(main)
