"""Where the shipped models, configs and launch files are."""

from pathlib import Path


def share_folder() -> Path:
    """The checkout, or else `share/airvla_ros` of the prefix that pip or colcon installed into."""
    for parent in Path(__file__).absolute().parents[2:]:
        for folder in (parent, parent / "share" / "airvla_ros"):
            if (folder / "package.xml").is_file():
                return folder
    raise FileNotFoundError("airvla_ros is installed without its share folder")
