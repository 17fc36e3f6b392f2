from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from airvla_ros.cli.common import Count, Json, Seed, Workers, report

Level = Annotated[float, Parameter(validator=validators.Number(gte=0, lte=20))]


def command(
    out: Path,
    *,
    episodes: Count = 1500,
    seed: Seed = 0,
    task: str | None = None,
    wind: Level = 0.0,
    noise: Level = 0.0,
    workers: Workers = None,
    json: Json = False,
) -> None:
    """Record the simulator's scripted demonstrator.

    Args:
        out: The dataset's folder. Episodes already in it are kept.
        episodes: How many to fly. Those that fail are left out.
        seed: The first episode's number. These scenes are never the ones that `eval` scores.
        task: One task, such as open_drawer. By default all twelve, in turn.
        wind: Its mean speed, in m/s.
        noise: On the joints and the images. 1 is like ordinary sensors.
    """
    from airvla_ros.sim.collect import collect
    from airvla_ros.sim.world import Weather

    report({"dataset": out, "episodes": collect(out, episodes, seed, workers, task, Weather(wind, noise))}, json)
