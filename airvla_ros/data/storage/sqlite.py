"""rosbag2's sqlite3 storage, of any schema version."""

import sqlite3
import struct
from collections.abc import Collection, Iterator
from contextlib import closing, suppress

from airvla_ros.data.storage.part import Part, Record, type_name


class SqlitePart(Part):
    storage = "sqlite3"

    def _connect(self) -> "closing[sqlite3.Connection]":
        # Immutable: no lock, journal or shared-memory file is made beside it.
        database = sqlite3.connect(f"{self.path.absolute().as_uri()}?immutable=1", uri=True, check_same_thread=False)
        database.execute("PRAGMA writable_schema = ON")  # else a file shorter than its header says is refused whole
        return closing(database)

    def _survey(self) -> None:
        with self._connect() as database:
            self._names: dict[int, str] = {}
            for key, name, *kind in database.execute("SELECT id, name, type, serialization_format FROM topics"):
                self._names[key], self.types[str(name)] = str(name), type_name(*map(str, kind))
            with suppress(sqlite3.OperationalError):  # the table came with Iron
                query = (
                    "SELECT topic_type, encoded_message_definition FROM message_definitions WHERE encoding='ros2msg'"
                )
                self.definitions = {str(kind): str(text) for kind, text in database.execute(query)}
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
