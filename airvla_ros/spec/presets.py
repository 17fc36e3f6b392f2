"""The conventions of the AIR-VLA benchmark, whose recorder and evaluator disagree."""

from airvla_ros.spec.conventions import Conventions, GripperScale

_FINGER = GripperScale(joint="panda_finger_joint1", open=0.04, closed=0, open_position=0.04, closed_position=0)

AIRVLA_RECORDED = Conventions(
    cameras=("drone", "wrist", "perspective", "side"),
    joint_names=tuple(f"panda_joint{number}" for number in range(1, 8)),
    gripper=_FINGER,
    step_rate=20,
    uav_action="displacement",
    uav_frame="world",
    yaw_unit="deg",
    joint_action="absolute",
)
AIRVLA_EVALUATED = AIRVLA_RECORDED.model_copy(
    update={
        "step_rate": 10.0,
        "uav_frame": "heading",
        "gripper": _FINGER.model_copy(update={"open": 0.0, "closed": 1.0}),
    }
)
PRESETS = {"airvla": AIRVLA_RECORDED, "airvla-evaluator": AIRVLA_EVALUATED}
