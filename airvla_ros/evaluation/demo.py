"""One flight over ROS 2, kept as a video and a bag."""

from pathlib import Path
from typing import Any

from airvla_ros.engines.remote_or_local import load_policy
from airvla_ros.evaluation.flight import fly_over_ros
from airvla_ros.evaluation.pilots import fetch_encoders
from airvla_ros.evaluation.runs import new_run_folder
from airvla_ros.evaluation.video import film
from airvla_ros.sim.suites import asking_for, make_task
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.progress import console
from airvla_ros.spec.robot import RobotConfig


def demo(model: str, name: str, seed: int, instruction: str | None, out: Path | None) -> dict[str, Any]:
    task = make_task(name, seed)
    if instruction is not None:
        task = asking_for(task, instruction)
    fetch_encoders(model)
    policy = load_policy(model, RobotConfig.load("generic"))
    policy.check_instruction(task.instruction)
    out = new_run_folder("demo", out, ("bag", "flight.mp4"))
    bag, video = out / "bag", out / "flight.mp4"
    out.mkdir(parents=True, exist_ok=True)
    scene = [thing.title for thing in task.things.values()]
    console.print(f"On the table: {', '.join(scene)}.\nFlying: {task.instruction}")
    outcome = fly_over_ros(model, seed, task.instruction, bag, name)
    if len(outcome.times) < 2:
        raise InputError(f"the aircraft never moved; the nodes' messages above and {bag} say why")
    film(task, outcome, video)
    return {
        "success": outcome.score.success,
        "instruction": task.instruction,
        "scene": scene,
        "seconds": float(outcome.times[-1] - outcome.times[0]),
        "video": video,
        "bag": bag,
    }
