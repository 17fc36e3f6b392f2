"""Read a rosbag2 recording as it was left: a folder or a bare file, split, compressed, or cut short."""

import re
import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Collection, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path

import zstandard

from airvla_ros.data.storage import open_part
from airvla_ros.data.storage.part import DAMAGE, MAX_RECORD_BYTES, Part, Record
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import read_tree
from airvla_ros.spec.progress import progress

_PART_NAME = re.compile(r"([^.].*?)(?:_(\d+))?\.(?:db3|mcap)(\.zstd)?", re.DOTALL)
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # no CDR message starts so
_TOPICS_LISTED = 40
_BATCH_RECORDS, _BATCH_BYTES = 100, 16 << 20


def recordings_in(folder: Path) -> dict[str, list[Path]]:
    """Their parts by their names. The files are believed, since metadata.yaml is written last, if at all."""
    found = [match for file in sorted(folder.iterdir(), reverse=True) if (match := _PART_NAME.fullmatch(file.name))]
    # A part whose compression was interrupted is there twice; the plain one comes last here, and wins.
    parts = {(match[1], int(match[2] or -1)): folder / match[0] for match in found}
    recordings: dict[str, list[Path]] = {}
    for key in sorted(parts):
        recordings.setdefault(key[0], []).append(parts[key])
    return recordings


def part_files(path: Path) -> list[Path]:
    """In the order of their numbers."""
    if not path.is_dir():
        return [path] if path.is_file() else []
    if len(recordings := recordings_in(path)) > 1:
        raise InputError(f"{path} holds several recordings ({', '.join(list(recordings)[:5])}); name one file")
    return next(iter(recordings.values()), [])


def _absent_parts(folder: Path, files: list[Path]) -> list[str]:
    try:
        listed = read_tree(folder / "metadata.yaml")["rosbag2_bagfile_information"]["relative_file_paths"]
        names = [Path(name).name.removesuffix(".zstd") for name in listed]
    except (InputError, LookupError, TypeError):
        return []
    return sorted(set(names) - {file.name.removesuffix(".zstd") for file in files})


def _readable(file: Path, scratch: Path) -> Path:
    """The file itself, or a copy where it has to be unpacked or have its write-ahead log applied."""
    copy, log = scratch / file.name.removesuffix(".zstd"), file.with_name(f"{file.name}-wal")
    if file.suffix == ".zstd":
        with file.open("rb") as packed, copy.open("wb") as plain, suppress(zstandard.ZstdError):
            zstandard.ZstdDecompressor().copy_stream(packed, plain)
    elif log.is_file() and log.stat().st_size:
        shutil.copyfile(file, copy)
        shutil.copyfile(log, scratch / log.name)
        with closing(sqlite3.connect(copy)) as database, suppress(sqlite3.DatabaseError):
            database.execute("PRAGMA journal_mode = DELETE")
    else:
        return file
    return copy


class Recording:
    def __init__(self, path: Path, scratch: Path) -> None:
        if not (files := part_files(path)):
            raise InputError(f"{path} holds no .db3 or .mcap file" if path.exists() else f"{path} does not exist")
        self.path = path
        self._parts: list[Part] = []
        self._notes = [f"{name} is listed in metadata.yaml but is missing" for name in _absent_parts(path, files)]
        unpacking = any(file.suffix == ".zstd" and file.stat().st_size > 50e6 for file in files)
        for file in progress(files, "Unpacking", len(files)) if unpacking else files:
            readable = _readable(file, scratch)
            try:
                self._parts.append(open_part(readable))
            except InputError as error:
                self._notes.append(f"{file.name} cannot be read: {error}")
        self.types = {topic: kind for part in self._parts for topic, kind in part.types.items()}
        totals: Counter[str] = sum((Counter(part.counts) for part in self._parts), Counter())
        self.counts = {topic: totals[topic] for topic in sorted(self.types)}
        if not totals and self.warnings:
            raise InputError(f"{path} has no readable message. {self.warnings[0]}")

    @property
    def storage(self) -> str:
        return self._parts[0].storage

    @property
    def seconds(self) -> float:
        times = [time for part in self._parts for time in part.times]
        return (max(times) - min(times)) / 1e9 if times else 0.0

    @property
    def warnings(self) -> list[str]:
        """Reading can add to them."""
        repairs = {"mcap": "`mcap recover`", "sqlite3": "sqlite3's `.recover`"}
        return self._notes + [
            f"{part.path.name} is cut short or damaged and is read up to there; {repairs[part.storage]} may save more"
            for part in self._parts
            if part.damaged
        ]

    def has(self, topic: str) -> bool:
        return bool(self.counts.get(topic))

    def refusal(self, what: str) -> InputError:
        present = [topic for topic in self.counts if self.has(topic)]
        more = f" and {len(present) - _TOPICS_LISTED} more" * (len(present) > _TOPICS_LISTED)
        return InputError(f"{self.path} lacks {what}.\nIt has: {', '.join(present[:_TOPICS_LISTED]) or 'none'}{more}")

    def records(self, topics: Collection[str]) -> Generator[Record, None, None]:
        for part in self._parts:
            for record in part.records(topics):
                if record.payload[:4] == _ZSTD_MAGIC:
                    with suppress(*DAMAGE):  # it then fails as the malformed message that it is
                        record = record._replace(payload=zstandard.decompress(record.payload, MAX_RECORD_BYTES))
                yield record


def read_ahead(records: Iterator[Record]) -> Iterator[Record]:
    """Read the next batch on a thread while this one is used, so that the disk and the model work at once."""

    def batch() -> list[Record]:
        taken, size = [], 0
        for record in islice(records, _BATCH_RECORDS):
            taken.append(record)
            if (size := size + len(record.payload)) > _BATCH_BYTES:
                break
        return taken

    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(batch)
        while taken := coming.result():
            coming = reader.submit(batch)
            yield from taken


@contextmanager
def open_recording(path: Path) -> Iterator[Recording]:
    """Nothing is ever written in or beside the bag."""
    with tempfile.TemporaryDirectory(prefix="airvla_bag_") as scratch:
        yield Recording(path, Path(scratch))
