from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from airvla_ros.cli.common import Json, report


def command(
    checkpoint: str,
    out: Path,
    *,
    robot: str,
    cameras: str | None = None,
    tokenizer: str | None = None,
    statistics: Path | None = None,
    prompt: Literal["state", "padded-state", "no-state"] | None = None,
    observations: Path | None = None,
    dual: Annotated[bool, Parameter(negative="")] = False,
    json: Json = False,
) -> None:
    """Make a bundle from a LeRobot or openpi PyTorch checkpoint of π0.5.

    Args:
        checkpoint: A folder or a Hugging Face id.
        out: The new bundle's folder.
        robot: What its actions mean: airvla, airvla-evaluator, sim, or a YAML file of conventions.
        cameras: Your names for its views, in its order, with commas between.
        tokenizer: PaliGemma's tokenizer.model, a folder with it, or a Hugging Face id.
        statistics: A norm_stats.json or stats.json, where the checkpoint has none or several.
        prompt: How the state was written into the prompt in training.
        observations: A dataset, on whose frames every engine and precision will be checked.
        dual: Convert to AIR-VLA+'s two decoders. The output stays the same.
    """
    from airvla_ros.training.checkpoints.importing import Choices, import_checkpoint

    names = [name.strip() for name in cameras.split(",")] if cameras else None
    bundle, notes = import_checkpoint(
        checkpoint, out, Choices(robot, names, tokenizer, statistics, prompt, observations, dual)
    )
    report({"bundle": bundle.folder, "cameras": list(bundle.manifest.cameras), "warnings": notes}, json)
