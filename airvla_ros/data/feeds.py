"""What to do with each of a bag's topics."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from rosbags.typesys import TypesysError

from airvla_ros.control.watch import Instant
from airvla_ros.data.bags import Payload, types_defining
from airvla_ros.data.messages import frame_from, image_type, observation_from, parse, seconds
from airvla_ros.data.odometry import ArduPilotOdometry, StandardOdometry, from_px4
from airvla_ros.data.recorded import (
    JOINT_STATE,
    OBSERVATION,
    ODOMETRY,
    POSE,
    PX4_ODOMETRY,
    STRING,
    TWIST,
    RecordedInputs,
)
from airvla_ros.data.storage.part import Record
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.robot import Flight, RobotConfig
from airvla_ros.spec.signals import Array, Odometry
from airvla_ros.transforms.prompt import clean_instruction

Feed = tuple[str, Callable[[Payload, Instant], None]]  # a topic, and who takes its messages
_BEFORE_THE_START = Instant(0, 0)
# As from PX4 1.14, for Humble's sqlite3 bags, which hold no definitions.
_PX4_LAYOUT = """uint64 timestamp
uint64 timestamp_sample
uint8 pose_frame
float32[3] position
float32[4] q
uint8 velocity_frame
float32[3] velocity
float32[3] angular_velocity
float32[3] position_variance
float32[3] orientation_variance
float32[3] velocity_variance
uint8 reset_counter
int8 quality"""


class Receiver(Protocol):
    least_side: int

    def set_instruction(self, instruction: str, now: Instant) -> None: ...

    def add_image(self, camera: str, decode: Callable[[], tuple[float, Array]], now: Instant) -> None: ...

    def add_joints(self, stamp: float, names: Sequence[str], positions: Sequence[float], now: Instant) -> None: ...

    def add_odometry(self, stamp: float, odometry: Odometry, now: Instant) -> None: ...


class Dispatcher:
    """A message that is refused is counted, and the rest go on, as in flight."""

    def __init__(self, feeds: Iterable[Feed], lasting: str = "") -> None:
        """A message on the topic `lasting` counts even if it came before the clock started."""
        self.takers: dict[str, list[Callable[[Payload, Instant], None]]] = {}
        for topic, take in feeds:
            self.takers.setdefault(topic, []).append(take)
        self._lasting = lasting
        self._refused: Counter[str] = Counter()
        self._first_reasons: dict[str, str] = {}

    def pass_on(self, now: Instant | None, record: Record) -> None:
        if now is None and record.topic != self._lasting:
            return
        for take in self.takers.get(record.topic, ()):
            try:
                take(record.payload, now or _BEFORE_THE_START)
            except InputError as error:
                self._refused[record.topic] += 1
                self._first_reasons.setdefault(record.topic, str(error))

    @property
    def warnings(self) -> list[str]:
        return [f"{topic}: {count} refused; {self._first_reasons[topic]}" for topic, count in self._refused.items()]


def _odometry_takers(
    inputs: RecordedInputs, receiver: Receiver, flight: Flight
) -> dict[str, Callable[[Payload, Instant], None]]:
    """By message type."""
    standard, ardupilot = StandardOdometry(flight), ArduPilotOdometry(flight)

    def px4(payload: Payload, now: Instant) -> None:
        try:
            types = types_defining(PX4_ODOMETRY, inputs.bag.definitions.get(PX4_ODOMETRY) or _PX4_LAYOUT)
            stamped = from_px4(parse(payload, PX4_ODOMETRY, types))
        except (AttributeError, InputError, KeyError, TypesysError) as error:
            raise InputError("not a VehicleOdometry of PX4 1.14 or later") from error
        receiver.add_odometry(*stamped, now)

    def pose(payload: Payload, now: Instant) -> None:
        message, paired = parse(payload, POSE), flight.adapter == "ardupilot"
        receiver.add_odometry(*ardupilot.from_pose(message, now.ros) if paired else standard.from_pose(message), now)

    return {
        ODOMETRY: lambda payload, now: receiver.add_odometry(*standard.from_odometry(parse(payload, ODOMETRY)), now),
        TWIST: lambda payload, now: ardupilot.add_twist(parse(payload, TWIST)),
        POSE: pose,
        PX4_ODOMETRY: px4,
    }


def input_feeds(
    inputs: RecordedInputs,
    receiver: Receiver,
    config: RobotConfig,
    instruction: str,
    decode: Callable[[Payload, bool, int], tuple[float, Array]] = frame_from,
) -> Iterator[Feed]:
    """An `instruction` replaces those of the bag."""

    compressed = {name: inputs.types.get(topic) == image_type(True) for name, topic in inputs.cameras.items()}

    def image(name: str, payload: Payload, now: Instant) -> None:
        receiver.add_image(name, functools.partial(decode, payload, compressed[name], receiver.least_side), now)

    def joints(payload: Payload, now: Instant) -> None:
        message = parse(payload, JOINT_STATE)
        receiver.add_joints(seconds(message.header.stamp), message.name, message.position.tolist(), now)

    def text(payload: Payload, now: Instant) -> None:
        cleaned = ""  # an unusable instruction still ends the one before it
        try:
            if (said := parse(payload, STRING).data).strip():  # an empty one is how a task is ended
                cleaned = clean_instruction(said)
        finally:
            receiver.set_instruction(cleaned, now)

    def observation(payload: Payload, now: Instant) -> None:
        seen = observation_from(parse(payload, OBSERVATION), config.state_fields)
        receiver.set_instruction(instruction or seen.instruction, now)
        receiver.add_joints(seen.stamp, config.state_fields, seen.state.tolist(), now)
        if seen.odometry:
            receiver.add_odometry(seen.stamp, seen.odometry, now)
        for name in filter(seen.images.__contains__, inputs.cameras):
            receiver.add_image(name, lambda: (seen.stamp, seen.images[name]), now)  # noqa: B023 (called at once)

    receiver.set_instruction(instruction, _BEFORE_THE_START)
    takers = _odometry_takers(inputs, receiver, config.flight)
    takers |= {JOINT_STATE: joints, STRING: text, OBSERVATION: observation}
    yield from ((topic, takers[kind]) for topic, kind in inputs.types.items() if kind in takers)
    if not inputs.observed:
        yield from ((topic, functools.partial(image, name)) for name, topic in inputs.cameras.items())
