"""Run a bundle's exported graphs on ONNX Runtime."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime as ort

from airvla_ros.engines.engine import Inputs
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.network import EULER_STEPS
from airvla_ros.spec.signals import Array

Provider = Literal["cpu", "cuda", "tensorrt"]
# TensorRT leaves the nodes that it cannot build to CUDA.
_PROVIDERS = {
    "cpu": ["CPUExecutionProvider"],
    "cuda": ["CUDAExecutionProvider"],
    "tensorrt": ["TensorrtExecutionProvider", "CUDAExecutionProvider"],
}
_PROMPT_LENGTHS_KEPT = 16


def _open_session(graph: Path, provider: Provider, threads: int) -> ort.InferenceSession:
    if provider not in _PROVIDERS:
        raise InputError(f"the provider '{provider}' is not one of {', '.join(_PROVIDERS)}")
    requested = _PROVIDERS[provider][0]
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Spinning threads would take the cores from the camera node and the splitter.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 3
    usable = [name for name in _PROVIDERS[provider] if name in ort.get_available_providers()]
    try:
        session = ort.InferenceSession(graph, options, providers=usable or _PROVIDERS["cpu"], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise InputError(f"{requested} cannot load {graph}: {' '.join(str(error).split())[:300]}") from error
    if (active := session.get_providers()[0]) != requested:
        raise InputError(f"{requested} was requested, but {active} is the active provider")
    return session


@dataclass
class _Plan:
    """Buffers for one prompt length, and every run of a chunk bound to them."""

    inputs: dict[str, ort.OrtValue]
    runs: list[tuple[ort.InferenceSession, ort.IOBinding]]
    outputs: tuple[ort.OrtValue, ort.OrtValue]


class OnnxEngine:
    def __init__(self, prefix: Path, step: Path, provider: Provider = "cpu", threads: int = 1) -> None:
        self.description = f"ONNX Runtime ({provider}, {step.suffixes[0][1:]})"
        self._prefix, self._step = _open_session(prefix, provider, threads), _open_session(step, provider, threads)
        self._device = "cpu" if provider == "cpu" else "cuda"
        self._plans: dict[tuple[int, int], _Plan] = {}

    def run(self, inputs: Inputs) -> tuple[Array, Array]:
        shape = len(inputs.images), len(inputs.tokens)
        if (plan := self._plans.get(shape)) is None:
            if len(self._plans) == _PROMPT_LENGTHS_KEPT:
                del self._plans[next(iter(self._plans))]
            plan = self._plans[shape] = self._bind(inputs)
        for name, array in zip(Inputs._fields, inputs, strict=True):
            plan.inputs[name].update_inplace(np.ascontiguousarray(array))
        for session, binding in plan.runs:
            session.run_with_iobinding(binding)
        actions, weights = (output.numpy()[0].copy() for output in plan.outputs)
        return actions, weights

    def _bind(self, inputs: Inputs) -> _Plan:
        on_device = functools.partial(ort.OrtValue.ortvalue_from_numpy, device_type=self._device)
        given = inputs._replace(noise=inputs.noise[None])
        buffers = {name: on_device(np.array(array, order="C")) for name, array in given._asdict().items()}
        prefix, cache = self._bind_run(self._prefix, buffers)
        runs, x = [(self._prefix, prefix)], buffers["noise"]
        for index in range(EULER_STEPS):
            buffers[f"index{index}"] = on_device(np.array(index, np.int64))
            step, results = self._bind_run(self._step, buffers | cache | {"index": buffers[f"index{index}"], "x": x})
            runs.append((self._step, step))
            x = results["x_next"]
        return _Plan(buffers, runs, (x, results["expert_weights"]))

    def _bind_run(
        self, session: ort.InferenceSession, values: dict[str, ort.OrtValue]
    ) -> tuple[ort.IOBinding, dict[str, ort.OrtValue]]:
        """Run once to have the outputs allocated, then pin them."""
        binding = session.io_binding()
        for argument in session.get_inputs():
            binding.bind_ortvalue_input(argument.name, values[argument.name])
        names = [argument.name for argument in session.get_outputs()]
        for name in names:
            binding.bind_output(name, self._device)
        session.run_with_iobinding(binding)
        outputs = dict(zip(names, binding.get_outputs(), strict=True))
        for name, value in outputs.items():
            binding.bind_ortvalue_output(name, value)
        return binding, outputs
