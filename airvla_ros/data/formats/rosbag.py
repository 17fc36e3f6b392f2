"""Bags as a dataset, mapped by the config that flies the aircraft."""

import functools
import re
from collections import Counter
from contextlib import closing
from pathlib import Path

from airvla_ros.data.bag_clock import BagClock
from airvla_ros.data.description import BagOptions
from airvla_ros.data.feeds import Dispatcher, input_feeds
from airvla_ros.data.formats.bag_episodes import Cutter, kept_frame
from airvla_ros.data.formats.converted import Store, Writer
from airvla_ros.data.formats.stored import Source
from airvla_ros.data.messages import parse
from airvla_ros.data.recorded import JOINT_STATE, OBSERVATION, RecordedInputs, resolved
from airvla_ros.data.recording import Recording, open_recording, part_files
from airvla_ros.spec import topics
from airvla_ros.spec.conventions import Conventions, GripperScale
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.progress import progress
from airvla_ros.spec.robot import RobotConfig
from airvla_ros.transforms.prompt import clean_instruction


def bag_source(bags: list[Path], options: BagOptions, file: Path, config: RobotConfig | None, store: Store) -> Source:
    source = Source("rosbag2", [], step_rate=options.step_rate)
    if config is None:
        beside = file.parent / (options.config or "")
        config = RobotConfig.load(beside if beside.is_file() else options.config or "generic")
        if not options.config:
            source.warnings.append("no config was named, so topics, joints and the gripper's ends are those of generic")
    if not config.flight.has_odometry:
        raise InputError("the UAV's actions are taken from its odometry, so the config needs flight.odometry")
    named = options.instruction if isinstance(options.instruction, dict) else {}
    if surplus := set(named) - {bag.name for bag in bags}:
        raise InputError(f"{file}: bags.instruction names '{min(surplus)}', which is not among the bags")
    cameras: Counter[tuple[str, ...]] = Counter()
    for path in progress(bags, "Reading bags", len(bags)) if len(bags) > 1 else bags:
        text = options.instruction if isinstance(options.instruction, str) else named.get(path.name, "")
        own = options.model_copy(update={"instruction": text and clean_instruction(text)})
        try:
            settings = f"{path} {own.model_dump_json()} {config.model_dump_json()}"
            convert = functools.partial(_convert, path, own, file, config)
            episodes, index = store.convert(part_files(path), settings, convert)
        except InputError as error:
            source.skipped.append(str(error).replace("\n", " "))
            continue
        source.episodes += episodes
        source.skipped += index.skipped
        source.warnings += index.warnings
        cameras[index.cameras] += len(episodes)
    if source.episodes:
        source.cameras = max(cameras, key=lambda names: (cameras[names], len(names)))
        source.conventions = _conventions(config, source.cameras, options.step_rate)
    return source


def _conventions(config: RobotConfig, cameras: tuple[str, ...], step_rate: float) -> Conventions:
    finger = config.gripper
    return Conventions(
        cameras=cameras,
        joint_names=tuple(config.arm.joints),
        gripper=GripperScale(
            joint=finger.joint,
            open=finger.open,
            closed=finger.closed,
            open_position=finger.open,
            closed_position=finger.closed,
        ),
        step_rate=step_rate,
        uav_action="velocity",
        uav_frame="heading",
        yaw_unit="rad",
        joint_action="absolute",
    )


def _cameras(bag: Recording, config: RobotConfig, namespace: str) -> tuple[str, ...]:
    """Those that the config lists, and those on its default topics. Failing both, those of the observations."""
    candidates = {word for topic in bag.types for word in re.findall(r"camera/(\w+)/", topic)} | set(config.cameras)
    if found := {name for name in candidates if bag.has(resolved(config.camera(name).topic, namespace))}:
        return tuple(sorted(found | set(config.cameras)))
    if bag.types.get(topic := resolved(topics.OBSERVATION, namespace)) == OBSERVATION:
        with closing(bag.records([topic])) as records:
            if first := next(records, None):
                found = {image.header.frame_id for image in parse(first.payload, OBSERVATION).images}
    if not found:
        wanted = [resolved(config.camera(name).topic, namespace) for name in config.cameras or ["NAME"]]
        raise bag.refusal(", ".join(wanted))
    return tuple(sorted(found))


def _with_plain_odometry(bag: Recording, config: RobotConfig, namespace: str) -> RobotConfig:
    """MAVROS publishes the standard message, so its bags need nothing of its own."""
    topic = f"{config.flight.topic}/local_position/odom"
    if config.flight.adapter != "mavros" or not bag.has(resolved(topic, namespace)):
        return config
    return config.model_copy(update={"flight": config.flight.model_copy(update={"odometry": topic})})


def _convert(path: Path, options: BagOptions, file: Path, config: RobotConfig, writer: Writer) -> None:
    with open_recording(path) as bag:
        index, namespace, instruction = writer.index, options.namespace, str(options.instruction)
        config = _with_plain_odometry(bag, config, namespace)
        index.cameras = options.cameras or _cameras(bag, config, namespace)
        inputs = RecordedInputs(bag, config, index.cameras, namespace, needs_instruction=False)
        if not (instruction or inputs.observed or bag.has(inputs.instruction)):
            raise InputError(
                f'{path} lacks {inputs.instruction}; write {{"bags": {{"instruction": "what it shows"}}}} to {file}'
            )
        inputs = RecordedInputs(bag, config, index.cameras, namespace, needs_instruction=not instruction)
        cutter = Cutter(str(path), config, index.cameras, options, writer)
        feeds = list(input_feeds(inputs, cutter, config, instruction, kept_frame))
        if bag.types.get(topic := resolved(config.gripper.topic, namespace)) == JOINT_STATE:
            feeds.append((topic, cutter.add_gripper_command))
        dispatcher = Dispatcher(feeds, inputs.instruction)
        for now, record in BagClock(config.timing.max_age).run(bag, inputs.leader, dispatcher.takers):
            dispatcher.pass_on(now, record)
        cutter.close()
        index.warnings += [f"{path}: {warning}" for warning in bag.warnings + dispatcher.warnings]
