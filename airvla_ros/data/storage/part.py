"""One file of a rosbag2 recording. A damaged one gives what comes before the damage."""

import sqlite3
import struct
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import zstandard
from mcap.exceptions import McapError

from airvla_ros.data.bags import Payload

MAX_RECORD_BYTES = 1 << 30
# All that the readers raise on bytes that are not what they should be.
DAMAGE = (
    McapError,
    sqlite3.DatabaseError,
    zstandard.ZstdError,
    struct.error,
    LookupError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)


class Record(NamedTuple):
    topic: str
    time: int  # nanoseconds, on the recorder's clock
    payload: Payload


def type_name(name: str, encoding: str) -> str:
    """Older tools leave out "msg". A message that is not CDR must not pass for the ROS 2 type of its name."""
    if encoding not in ("cdr", ""):
        return f"{name} encoded as {encoding}"
    return name.replace("/", "/msg/") if name.count("/") == 1 else name


class Part:
    """Making one surveys it."""

    storage: str

    def __init__(self, path: Path) -> None:
        self.path = path
        self.types: dict[str, str] = {}
        self.definitions: dict[str, str] = {}  # of the types, where the file holds them as .msg text
        self.counts: dict[str, int] = {}
        self.times: list[int] = []  # the first and the last
        self.damaged = False
        try:
            self._survey()
        except DAMAGE:
            self.damaged = True

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """By log time; as they were written where the file has lost its index."""
        try:
            yield from self._records(topics)
        except DAMAGE:
            self.damaged = True

    def _tally(self, messages: Iterable[tuple[str, int]]) -> None:
        for topic, time in messages:
            self.times = [min([time, *self.times]), max([time, *self.times])]
            self.counts[topic] = self.counts.get(topic, 0) + 1

    def _survey(self) -> None:
        raise NotImplementedError

    def _records(self, topics: Collection[str]) -> Iterator[Record]:
        raise NotImplementedError
