"""One file of a rosbag2 recording, sqlite3 or MCAP. A damaged one gives what comes before the damage."""

import io
import sqlite3
import struct
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any, NamedTuple

import lz4.frame
import zstandard
from mcap import records
from mcap.exceptions import EndOfFile, McapError
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader

from airvla_ros.spec.errors import InputError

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
_UNPACKERS: dict[str, Callable[[bytes], bytes]] = {
    "": lambda data: data,
    "lz4": lambda data: lz4.frame.LZ4FrameDecompressor().decompress(data, MAX_RECORD_BYTES),
    "zstd": lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data),
}


class Record(NamedTuple):
    topic: str
    time: int  # nanoseconds, on the recorder's clock
    payload: bytes


class Part:
    """Making one surveys it."""

    storage: str

    def __init__(self, path: Path) -> None:
        self.path = path
        self.types: dict[str, str] = {}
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


class SqlitePart(Part):
    storage = "sqlite3"

    def _connect(self) -> "closing[sqlite3.Connection]":
        # Immutable: no lock, journal or shared-memory file is made beside it.
        database = sqlite3.connect(f"{self.path.absolute().as_uri()}?immutable=1", uri=True)
        database.execute("PRAGMA writable_schema = ON")  # else a file shorter than its header says is refused whole
        return closing(database)

    def _survey(self) -> None:
        with self._connect() as database:
            self._names: dict[int, str] = {}
            for key, name, kind in database.execute("SELECT id, name, type FROM topics"):
                self._names[key], self.types[str(name)] = str(name), str(kind)
            rows = database.execute("SELECT topic_id, timestamp FROM messages ORDER BY id")
            self._tally((self._names[key], int(time)) for key, time in rows)
        with self.path.open("rb") as file:
            page_size, pages = struct.unpack(">16xH10xI", file.read(32))
        self.damaged = self.path.stat().st_size < pages * (page_size if page_size > 1 else 1 << 16)

    def _records(self, topics: Collection[str]) -> Iterator[Record]:
        keys = [key for key, name in self._names.items() if name in topics] if self.counts else []
        query = (
            f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({','.join('?' * len(keys))})"
            f" ORDER BY {'id' if self.damaged else 'timestamp, id'}"
        )
        with self._connect() as database:
            for key, time, payload in database.execute(query, keys):
                if not isinstance(payload, bytes):
                    raise TypeError("a message that is not a blob")
                yield Record(self._names[key], int(time), payload)


class _Source:
    """Notes a short read, which the MCAP reader would pass on as a short message."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.ran_out = file, False

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_RECORD_BYTES:
            raise ValueError("a record of an impossible size")
        data = self._file.read(size)
        self.ran_out |= len(data) < size
        return data


def _walk(file: IO[bytes], in_chunk: bool = False) -> Iterator[records.McapRecord]:
    """Every whole record, those of a chunk that was cut short too."""
    source: Any = _Source(file)
    try:
        for record in StreamReader(source, skip_magic=in_chunk, emit_chunks=True).records:
            if isinstance(record, records.Chunk) and not in_chunk:
                yield from _walk(io.BytesIO(_UNPACKERS[record.compression](record.data)), in_chunk=True)
            elif not source.ran_out:
                yield record
    except EndOfFile:
        if not in_chunk:
            raise


class McapPart(Part):
    storage = "mcap"

    def _survey(self) -> None:
        self._indexed = False
        with self.path.open("rb") as file:
            try:
                summary = SeekingReader(file, record_size_limit=MAX_RECORD_BYTES).get_summary()
            except DAMAGE:
                summary = None
        totals = summary and summary.statistics
        if not (summary and totals and totals.channel_message_counts and summary.chunk_indexes and summary.schemas):
            self._tally(record[:2] for record in self._scan())
            return
        self._indexed, self.times = True, [totals.message_start_time, totals.message_end_time]
        for key, channel in summary.channels.items():
            self._learn(channel, summary.schemas)
            self.counts[channel.topic] = self.counts.get(channel.topic, 0) + totals.channel_message_counts.get(key, 0)

    def _learn(self, channel: records.Channel, schemas: dict[int, records.Schema]) -> None:
        self.types[channel.topic] = schemas[channel.schema_id].name if channel.schema_id else "unknown"

    def _scan(self) -> Iterator[Record]:
        schemas: dict[int, records.Schema] = {}
        names: dict[int, str] = {}
        with self.path.open("rb") as file:
            for record in _walk(file):
                if isinstance(record, records.Message):
                    yield Record(names[record.channel_id], record.log_time, record.data)
                elif isinstance(record, records.Schema):
                    schemas[record.id] = record
                elif isinstance(record, records.Channel):
                    names[record.id] = record.topic
                    self._learn(record, schemas)

    def _records(self, topics: Collection[str]) -> Iterator[Record]:
        if not self._indexed:
            yield from (record for record in self._scan() if record.topic in topics)
            return
        with self.path.open("rb") as file:
            for _, channel, message in SeekingReader(file, record_size_limit=MAX_RECORD_BYTES).iter_messages(topics):
                yield Record(channel.topic, message.log_time, message.data)


def part_type(path: Path) -> type[Part]:
    with path.open("rb") as file:
        magic = file.read(6)
    if magic not in (b"SQLite", b"\x89MCAP0"):
        raise InputError("it is neither sqlite3 nor MCAP" + ("; convert a ROS 1 bag first" * (magic == b"#ROSBA")))
    return SqlitePart if magic == b"SQLite" else McapPart
