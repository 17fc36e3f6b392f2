"""Mend a dataset's episodes one by one, and gather what they say against the meaning that is stated for them."""

from collections.abc import Iterator

import numpy as np

from airvla_ros.data.agreement import FlightAgreement, JointAgreement
from airvla_ros.data.doubts import slow_flight
from airvla_ros.data.mending import JOINTS, Mender, Mends
from airvla_ros.data.spread import Spread
from airvla_ros.spec.conventions import UAV_SIZE
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.plausibility import Contradiction, Range, beyond_any_turn, contradiction
from airvla_ros.spec.robot import RobotConfig
from airvla_ros.spec.signals import Array

_ODD_SHARE = 0.1  # of the episodes, or of the yaw steps; what is more common is no accident of a few


class Examination:
    def __init__(self, mender: Mender, config: RobotConfig | None, joint_unit: str) -> None:
        """`joint_unit` is the recording's. A bag's joints are converted before the mender sees them."""
        self._mender, self._config, self._joint_unit = mender, config, joint_unit
        self._joints, self._flight = JointAgreement(mender.stated), FlightAgreement(mender.stated)
        self._wild: list[Contradiction] = []
        self._episodes = self._rows = self._yaw_wraps = self._joint_wraps = self._squeezed = 0

    def add(self, name: str, stored_state: Array, stored_action: Array) -> tuple[Array, Array, Mends | None]:
        """The rows to learn from. An episode whose joints cannot be in the stated unit is refused."""
        mender, stated = self._mender, self._mender.stated
        state, recorded = mender.arranged(stored_state, stored_action)
        if wild := beyond_any_turn(stated.joint_names, np.abs(state[:, :-1]).max(axis=0), self._config):
            self._wild.append(wild)
            raise InputError(f"in {name}, {wild.finding}")
        action = mender.absolute(state, recorded)
        if mends := mender.mends(state, action):
            mends.apply(state, action, range(len(action)), stated.gripper.closed)
            self._joint_wraps += len(mends.wraps)
            self._squeezed += bool(len(mends.grips))
        self._episodes, self._rows = self._episodes + 1, self._rows + len(action)
        self._yaw_wraps += int(np.count_nonzero(action[:, 3] != recorded[:, 3]))
        if stated.joint_action == "relative":  # as recorded, less any whole turns
            recorded[:, JOINTS] = action[:, JOINTS] - state[:, :-1]
        self._joints.add(state, action if stated.joint_action == "absolute" else recorded)
        if pose := mender.columns.pose:
            self._flight.add(stored_state[:, pose], stored_action[:, mender.columns.action[:UAV_SIZE]])
        return state, action, mends

    def contradictions(self, state: Spread, action: Spread) -> Iterator[Contradiction]:
        """The likeliest cause first. The spreads are of the rows that `add` gave."""
        mender = self._mender
        if len(self._wild) > _ODD_SHARE * self._episodes:
            yield self._wild[0]
        if not self._episodes:
            return
        yield from mender.columns.contradictions(mender.stated)
        yield from self._joints.contradictions()
        yield from self._flight.contradictions()
        if self._yaw_wraps > _ODD_SHARE * self._rows + self._episodes:
            key = "yaw_unit" if mender.stated.yaw_unit == "rad" else "uav_action"
            yield Contradiction("the aircraft would often turn by over half a turn in one step", key)
        ranges = Range(*state.percentiles()), Range(*action.percentiles())
        if found := contradiction(mender.conventions, *ranges, self._config, self._joint_unit):
            yield found
        if mender.columns.named_as_steps and (speed := slow_flight(action, mender.conventions)):
            finding = f"the aircraft would fly no faster than {speed:.2g} m/s, and its columns are named as steps"
            yield Contradiction(finding, "uav_action", "displacement")

    @property
    def warnings(self) -> list[str]:
        counts = {
            "yaw steps that crossed ±180 degrees were unwrapped": self._yaw_wraps,
            "joint angles that wrapped around were unwrapped": self._joint_wraps,
            "episodes whose gripper action is the measured position were made to squeeze": self._squeezed,
        }
        return [f"{what}: {count}" for what, count in counts.items() if count]
