"""A replay as one line of a pytest test."""

from pathlib import Path
from typing import Any

from airvla_ros.evaluation.replay.commands import Tolerances
from airvla_ros.evaluation.replay.run import Options, replay

__all__ = ["Tolerances", "assert_replay_matches"]


def assert_replay_matches(bag: str | Path, against: str | Path, out: Path, **options: Any) -> dict[str, Any]:
    """Fail as `airvla replay BAG --against RUN` does, and else return its result. `options` are those of `Options`."""
    __tracebackhide__ = True
    result = replay(Path(bag), Options(**options), Path(against), out)
    if result["regressions"]:
        raise AssertionError("\n".join([*result["regressions"], f"See {result['page']}"]))
    return result
