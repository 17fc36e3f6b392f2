"""Open demonstrations of any format."""

from pathlib import Path

from airvla_ros.data import episodes
from airvla_ros.spec.robot import RobotConfig


class Dataset(episodes.Dataset):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.lengths = [len(self.read(index, images=False).action) for index in range(len(self))]
        self.warnings: list[str] = []


def open_dataset(path: Path, config: RobotConfig | None = None) -> Dataset:
    return Dataset(path)
