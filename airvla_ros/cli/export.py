from pathlib import Path
from typing import Literal

from airvla_ros.cli.common import Json, report


def command(bundle: Path, *, precision: Literal["fp32", "fp16", "int8"] = "fp32", json: Json = False) -> None:
    """Add ONNX graphs to a bundle, checked against its fp32 network.

    Args:
        bundle: The bundle's folder.
        precision: Of the graphs. It becomes the bundle's default.
    """
    from airvla_ros.spec.bundle import Bundle
    from airvla_ros.training.export import export

    opened = Bundle.open(bundle)
    error = export(opened, precision)
    checked_on = f"{opened.manifest.reference_images} images"
    result = {"bundle": bundle, "precision": precision, "relative_error": error if json else f"{error:.1e}"}
    report(result | {"checked_on": checked_on}, json)
