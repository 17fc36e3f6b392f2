"""Files as the last release had them."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

RELEASE = "fea6d02"


def unpack_release(folder, target):
    archive = subprocess.run(["git", "archive", RELEASE, folder], cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(target, filter="data")
