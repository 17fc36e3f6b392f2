"""The two formats of a bag's files."""

from pathlib import Path

from airvla_ros.data.storage.mcap import McapPart
from airvla_ros.data.storage.part import Part
from airvla_ros.data.storage.sqlite import SqlitePart
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import lfs_pointer


def open_part(path: Path) -> Part:
    with path.open("rb") as file:
        magic = file.read(6)
    if magic not in (b"SQLite", b"\x89MCAP0"):
        ros1 = "; convert a ROS 1 bag first, with rosbags-convert" * (magic == b"#ROSBA")
        raise InputError(lfs_pointer(path) or f"it is neither sqlite3 nor MCAP{ros1}")
    return SqlitePart(path) if magic == b"SQLite" else McapPart(path)
