"""Choose an engine for a bundle, and let it out only once it gives the bundle's reference actions."""

from typing import Literal, get_args

from airvla_ros.engines.engine import Engine, Reference
from airvla_ros.engines.onnx_engine import OnnxEngine, Provider
from airvla_ros.spec.bundle import REFERENCE_FILE, WEIGHTS_FILE, Bundle, Precision, graph_files
from airvla_ros.spec.errors import InputError

EngineName = Literal["onnx", "torch"]


def load_engine(
    bundle: Bundle, engine: EngineName | None, precision: Precision | None, provider: Provider, threads: int
) -> Engine:
    for name, value, kind in (("engine", engine, EngineName), ("precision", precision, Precision)):
        if value is not None and value not in get_args(kind):
            raise InputError(f"the {name} '{value}' is not one of {', '.join(get_args(kind))}")
    wanted = precision or bundle.manifest.precision
    exported = all(map(bundle.has, graph_files(wanted)))
    loaded: Engine
    if engine == "torch" or (engine is None and not exported and wanted == "fp32" and provider == "cpu"):
        if precision not in (None, "fp32") or provider != "cpu":
            raise InputError(f"the torch engine runs fp32 on the CPU, not {wanted} on {provider}")
        loaded, wanted = _torch_engine(bundle), "fp32"
    elif exported:
        prefix, step = map(bundle.file, graph_files(wanted))
        loaded = OnnxEngine(prefix, step, provider, threads)
    else:
        raise InputError(
            f"{bundle.folder} has no {wanted} graphs; run `airvla export {bundle.folder} --precision {wanted}`"
        )
    Reference.load(bundle.file(REFERENCE_FILE)).check(loaded, wanted)
    return loaded


def _torch_engine(bundle: Bundle) -> Engine:
    # Imported here, so that flying on ONNX Runtime needs no torch.
    from airvla_ros.engines.torch_engine import TorchEngine
    from airvla_ros.model.weights import load_network

    return TorchEngine(load_network(bundle.manifest.network, bundle.file(WEIGHTS_FILE)))
