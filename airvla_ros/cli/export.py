from pathlib import Path
from typing import Literal

from airvla_ros.cli.common import Json, report


def command(bundle: Path, *, precision: Literal["fp32", "int8"] = "fp32", json: Json = False) -> None:
    """Add ONNX graphs to a bundle, checked against its fp32 network.

    Args:
        bundle: The bundle's folder.
        precision: Of the graphs. It becomes the bundle's default.
    """
    from airvla_ros.spec.bundle import Bundle
    from airvla_ros.training.export import export

    report({"bundle": bundle, "precision": precision, "relative_error": export(Bundle.open(bundle), precision)}, json)
