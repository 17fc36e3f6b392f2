"""Each shipped config with the peers that it is written for."""

from peers.ardupilot import ArduCopter
from peers.arms import ForwardController, JointStateArm, TrajectoryController
from peers.grippers import GripperController, JointStateGripper, ParallelGripperController
from peers.mavros import MavrosArduCopter, MavrosPx4
from peers.px4 import Px4
from peers.twist import BodyTwist

SETUPS = {
    "px4": ("px4", (Px4, TrajectoryController, ParallelGripperController)),
    "mavros_px4": ("mavros", (MavrosPx4, ForwardController, GripperController)),
    "mavros_arducopter": ("mavros", (MavrosArduCopter, ForwardController, GripperController)),
    "ardupilot": ("ardupilot", (ArduCopter, TrajectoryController, GripperController)),
    "twist": ("twist", (BodyTwist, JointStateArm, JointStateGripper)),
}
AUTOPILOTS = [name for name in SETUPS if name != "twist"]
