"""Put an AIR-VLA scene on the topics of isaac.yaml. Run it with Isaac Sim 5's or 6's own Python:

./python.sh airvla_scene.py manipulation_room.usd
"""

import argparse
import math
from pathlib import Path
from typing import Any, Literal

import numpy as np

ROBOT = "/World/Franka"
CAMERAS = {
    "drone": "/World/quadcopter/chassis/Camera",
    "wrist": "/World/Franka/panda_hand/Camera_Wrist",
    "perspective": "/World/Camera_Perspective",
    "side": "/World/Camera_Side",
}
FINGER, OTHER_FINGER = "panda_finger_joint1", "panda_finger_joint2"
_ARM_AT_HOME = (0, -math.pi / 4, 0, -3 * math.pi / 4, 0, math.pi / 2, math.pi / 4)
HOME = {f"panda_joint{n}": angle for n, angle in enumerate(_ARM_AT_HOME, start=1)} | {FINGER: 0.04, OTHER_FINGER: 0.04}
_PHYSICS_PERIOD = 1 / 60


class IsaacScene:
    """The base has no flight dynamics. As in the benchmark, its pose is set at each step, with the arm hanging down."""

    period = 2 * _PHYSICS_PERIOD

    def __init__(self, app: Any, usd: Path) -> None:
        # Isaac Sim's modules exist only once the app runs.
        import omni.replicator.core as replicator
        from isaacsim.core.api import World
        from isaacsim.core.prims import SingleArticulation, XFormPrim
        from isaacsim.core.utils.prims import is_prim_path_valid
        from isaacsim.core.utils.stage import is_stage_loading, open_stage

        open_stage(str(usd.absolute()))
        app.update()
        while is_stage_loading():
            app.update()
        if missing := [path for path in (ROBOT, *CAMERAS.values()) if not is_prim_path_valid(path)]:
            raise SystemExit(f"{usd} has no {missing[0]}")
        self._app = app
        self._world = World(physics_dt=_PHYSICS_PERIOD, rendering_dt=self.period, stage_units_in_meters=1.0)
        self._arm, self._base = self._world.scene.add(SingleArticulation(ROBOT, "franka")), XFormPrim(ROBOT)
        positions, orientations = self._base.get_world_poses()
        w, x, y, z = orientations[0].tolist()
        self._start = [*positions[0].tolist(), math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)]
        self._annotators = {name: replicator.AnnotatorRegistry.get_annotator("rgb") for name in CAMERAS}
        for name, annotator in self._annotators.items():
            annotator.attach(replicator.create.render_product(CAMERAS[name], resolution=(640, 480)))
        self.restart()

    def timeline(self) -> Literal["playing", "paused", "stopped", "closed"]:
        if not self._app.is_running():
            return "closed"
        return "playing" if self._world.is_playing() else "stopped" if self._world.is_stopped() else "paused"

    def restart(self) -> None:
        self._world.reset()  # Stop has freed the articulation's handles
        self._indices = np.array([self._arm.get_dof_index(name) for name in HOME])
        self._arm.set_joint_positions(np.array(list(HOME.values())), self._indices)
        self._pose, self._joints = self._start, HOME
        self.step([0.0] * 4, {})

    def idle(self) -> None:
        self._app.update()

    def step(self, velocity: list[float], targets: dict[str, float]) -> None:
        from isaacsim.core.utils.types import ArticulationAction

        (x, y, z, yaw), (forward, left, up, turn) = self._pose, (self.period * value for value in velocity)
        cos, sin = math.cos(yaw), math.sin(yaw)
        self._pose = [x + cos * forward - sin * left, y + sin * forward + cos * left, z + up, yaw + turn]
        upside_down = [0, math.cos(self._pose[3] / 2), math.sin(self._pose[3] / 2), 0]  # w, x, y, z
        self._base.set_world_poses(np.array([self._pose[:3]]), np.array([upside_down]))
        wanted = HOME | targets
        wanted[OTHER_FINGER] = wanted[FINGER]
        positions = np.array([wanted[name] for name in HOME])
        self._arm.apply_action(ArticulationAction(joint_positions=positions, joint_indices=self._indices))
        self._world.step(render=True)
        if self._world.is_playing():  # Stop may have been pressed during the step
            self._joints = dict(zip(HOME, self._arm.get_joint_positions(self._indices).tolist(), strict=True))

    def joints(self) -> dict[str, float]:
        return self._joints

    def pose(self) -> list[float]:
        return self._pose

    def views(self) -> dict[str, Any]:
        frames = {name: annotator.get_data() for name, annotator in self._annotators.items()}
        # They are empty until the renderer has warmed up.
        return {name: rgba[..., :3] for name, rgba in frames.items() if np.ndim(rgba) == 3 and rgba.size}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("usd", type=Path, help="one of the benchmark's environments")
    parser.add_argument("--namespace", default="")
    parser.add_argument("--headless", action="store_true")
    arguments, _ = parser.parse_known_args()  # the rest are Isaac Sim's
    if not arguments.usd.is_file():
        parser.error(f"{arguments.usd} does not exist")

    from isaacsim import SimulationApp

    app = SimulationApp({"headless": arguments.headless})
    from isaacsim.core.utils.extensions import enable_extension

    enable_extension("isaacsim.ros2.bridge")  # which brings rclpy
    app.update()
    import rclpy
    from airvla_bridge import Bridge

    rclpy.init()
    Bridge(IsaacScene(app, arguments.usd), arguments.namespace).run()
    app.close()


if __name__ == "__main__":
    main()
