from pathlib import Path

from airvla_ros.cli.common import Json, Model, Seed, report


def command(
    *,
    instruction: str | None = None,
    seed: Seed = 0,
    model: Model = "nano",
    out: Path | None = None,
    json: Json = False,
) -> int:
    """Fly a pick-and-place in the simulator through the three nodes, and keep a video and a bag.

    Args:
        instruction: Such as "put the red cube on the plate". The scene's own by default.
        seed: The scene.
        out: A new folder for the results; by default one under `runs/`.
    """
    from airvla_ros.evaluation.demo import demo

    result = demo(model, seed, instruction, out)
    report(result, json)
    return 0 if result["success"] else 1
