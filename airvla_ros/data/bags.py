"""Write rosbag2 recordings, with no ROS installed."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from airvla_ros.spec.files import atomic
from airvla_ros.spec.resources import share_folder

Payload = bytes | memoryview  # a serialised message
# Topic, type name, log time in seconds, serialised message.
Write = Callable[[str, str, float, bytes], None]


@functools.cache
def all_types() -> Typestore:
    """The standard messages and this package's."""
    types = get_typestore(Stores.ROS2_JAZZY)
    for path in sorted((share_folder() / "msg").glob("*.msg")):
        types.register(get_types_from_msg(path.read_text(encoding="utf-8"), f"airvla_ros/msg/{path.stem}"))
    return types


@functools.lru_cache(8)
def types_defining(name: str, definition: str) -> Typestore:
    """For a message of another package, whose layout differs from release to release."""
    types = get_typestore(Stores.EMPTY)
    types.register(get_types_from_msg(definition, name))
    return types


@contextmanager
def bag_writer(path: Path) -> Iterator[Write]:
    """An MCAP bag, which appears at `path` once it is whole."""
    types = all_types()
    with atomic(path) as draft, Writer(draft, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        connections = {}

        def write(topic: str, type_name: str, time: float, payload: bytes) -> None:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, type_name, typestore=types)
            writer.write(connections[topic], round(time * 1e9), payload)

        yield write
