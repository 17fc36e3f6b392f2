"""rosbag2's MCAP storage. The library's own readers copy each frame twice, and refuse a file that was cut short."""

import heapq
import itertools
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import IO, Any

import lz4.frame
import zstandard
from mcap import records
from mcap.exceptions import EndOfFile
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader

from airvla_ros.data.storage.part import DAMAGE, MAX_RECORD_BYTES, Part, Record, type_name

_UNPACKERS: dict[str, Callable[[bytes], bytes]] = {
    "": lambda data: data,
    "lz4": lambda data: lz4.frame.LZ4FrameDecompressor().decompress(data, MAX_RECORD_BYTES),
    "zstd": lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data),
}


class _Source:
    """Notes a short read, which the library would pass on as a short message. From a chunk, nothing is copied."""

    def __init__(self, content: IO[bytes] | memoryview) -> None:
        self._content, self.ran_out = content, False

    def read(self, size: int) -> bytes | memoryview:
        if not 0 <= size <= MAX_RECORD_BYTES:
            raise ValueError("a record of an impossible size")
        if self.ran_out:  # the library skips the rest of a record before it hands the record over
            return b"\0"
        data: bytes | memoryview
        if isinstance(self._content, memoryview):
            data, self._content = self._content[:size], self._content[size:]
        else:
            data = self._content.read(size)
        self.ran_out = len(data) < size
        return data

    def records(self, skip_magic: bool) -> Iterator[records.McapRecord]:
        stream: Any = self
        for record in StreamReader(stream, skip_magic, emit_chunks=True).records:
            if isinstance(record, records.Chunk) or not self.ran_out:
                yield record
            if self.ran_out:
                raise EndOfFile


def _unpacked(record: records.McapRecord) -> Iterator[records.McapRecord]:
    """The whole records in a chunk, even one that was cut short; any other record as it is."""
    if isinstance(record, records.Chunk):
        with suppress(EndOfFile):
            yield from _Source(memoryview(_UNPACKERS[record.compression](record.data))).records(skip_magic=True)
    else:
        yield record


class McapPart(Part):
    storage = "mcap"

    def _survey(self) -> None:
        self._chunks: list[records.ChunkIndex] = []
        self._names: dict[int, str] = {}
        summary = None
        with self.path.open("rb") as file, suppress(*DAMAGE):
            summary = SeekingReader(file, record_size_limit=MAX_RECORD_BYTES).get_summary()
        totals = summary and summary.statistics
        if not (summary and totals and totals.channel_message_counts and summary.channels and summary.schemas):
            self._tally(record[:2] for record in self._as_written())
            return
        self._chunks = sorted(summary.chunk_indexes, key=lambda chunk: chunk.message_start_time)
        self.times = [totals.message_start_time, totals.message_end_time]
        for key, channel in summary.channels.items():
            self._learn(channel, summary.schemas)
            self.counts[channel.topic] = self.counts.get(channel.topic, 0) + totals.channel_message_counts.get(key, 0)

    def _learn(self, channel: records.Channel, schemas: dict[int, records.Schema]) -> None:
        self._names[channel.id] = channel.topic
        schema = schemas[channel.schema_id] if channel.schema_id else None
        self.types[channel.topic] = kind = type_name(schema.name, channel.message_encoding) if schema else "unknown"
        if schema and schema.encoding == "ros2msg":
            self.definitions[kind] = bytes(schema.data).decode(errors="replace")

    def _records(self, topics: Collection[str]) -> Iterator[Record]:
        found = self._by_time(topics) if self._chunks else self._as_written()
        return (record for record in found if record.topic in topics)

    def _record(self, message: records.Message) -> Record:
        return Record(self._names[message.channel_id], message.log_time, message.data)

    def _as_written(self) -> Iterator[Record]:
        schemas: dict[int, records.Schema] = {}
        with self.path.open("rb") as file:
            for record in itertools.chain.from_iterable(map(_unpacked, _Source(file).records(skip_magic=False))):
                if isinstance(record, records.Message):
                    yield self._record(record)
                elif isinstance(record, records.Schema):
                    schemas[record.id] = record
                elif isinstance(record, records.Channel):
                    self._learn(record, schemas)

    def _by_time(self, topics: Collection[str]) -> Iterator[Record]:
        wanted = {key for key, name in self._names.items() if name in topics}
        waiting: list[tuple[int, int, int, Record]] = []
        with self.path.open("rb") as file:
            for chunk in self._chunks:
                while waiting and waiting[0][0] < chunk.message_start_time:
                    yield heapq.heappop(waiting)[-1]
                if wanted.intersection(chunk.message_index_offsets or wanted):
                    offset = file.seek(chunk.chunk_start_offset)
                    for place, record in enumerate(_unpacked(next(_Source(file).records(skip_magic=True)))):
                        if isinstance(record, records.Message):
                            heapq.heappush(waiting, (record.log_time, offset, place, self._record(record)))
        yield from (entry[-1] for entry in sorted(waiting))
