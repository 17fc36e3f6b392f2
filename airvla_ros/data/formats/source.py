"""Open a dataset with the reader for its format."""

from pathlib import Path

from airvla_ros.data.description import Description
from airvla_ros.data.formats.converted import Store
from airvla_ros.data.formats.hdf5 import hdf5_source
from airvla_ros.data.formats.layout import find_bags, find_hdf5, is_lerobot, why_nothing
from airvla_ros.data.formats.rosbag import bag_source
from airvla_ros.data.formats.stored import Source
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.robot import RobotConfig


def open_source(
    path: Path, description: Description, file: Path, config: RobotConfig | None, scratch: Path | None
) -> Source:
    """`file` is where the description is, or would be."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if is_lerobot(path):
        from airvla_ros.data.formats.lerobot import lerobot_source  # the others need no pyarrow

        return lerobot_source(path, description.lerobot, Store(scratch))
    if files := find_hdf5(path):
        return hdf5_source(files)
    if bags := find_bags(path):
        if description.conventions is not None:
            raise InputError(f"{file}: bags take no conventions, since the aircraft's config gives them")
        return bag_source(bags, description.bags, file, config, Store(scratch))
    raise InputError(f"{path} {why_nothing(path)}")
