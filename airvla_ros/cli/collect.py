from pathlib import Path

from airvla_ros.cli.common import Count, Json, Seed, Workers, report


def command(out: Path, *, episodes: Count = 1200, seed: Seed = 0, workers: Workers = None, json: Json = False) -> None:
    """Record the simulator's scripted demonstrator.

    Args:
        out: The dataset's folder. Episodes already in it are kept.
        episodes: How many to fly. Those that fail are left out.
        seed: The first episode's number. These scenes are never the ones that `eval` scores.
    """
    from airvla_ros.sim.collect import collect

    report({"dataset": out, "episodes": collect(out, episodes, seed, workers)}, json)
