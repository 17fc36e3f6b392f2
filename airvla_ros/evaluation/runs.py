"""Where a command leaves its results."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import remove_dead_drafts


def new_run_folder(kind: str, out: Path | None, results: Iterable[str]) -> Path:
    """`out`, or a name under `runs/`. The folder is not made yet, and earlier results are never replaced."""
    for earlier in () if out else Path("runs").glob(f"{kind}_*"):  # nothing is ever written there again
        remove_dead_drafts(earlier)
    out = (out or Path("runs", f"{kind}_{datetime.now():%Y%m%d_%H%M%S_%f}"[:-3])).absolute()
    if taken := [name for name in results if (out / name).exists()]:
        raise InputError(f"{out} already holds a run's {taken[0]}")
    return out
