from typing import Annotated, Literal

from cyclopts import Parameter, validators

from airvla_ros.cli.common import Count, Flag, Json, Model, Seed, Workers, report


def command(
    *,
    suite: Literal["base"] = "base",
    episodes: Count = 20,
    seed: Seed = 0,
    model: Model = "nano",
    config: str = "generic",
    precision: str | None = None,
    delay_ms: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=5000))] = 100,
    execution: Literal["guided", "unguided", "stop-and-wait"] = "guided",
    other_object: Flag = False,
    ros: Flag = False,
    workers: Workers = None,
    json: Json = False,
) -> None:
    """Score a policy in closed loop in our simulator, which is not the paper's benchmark.

    Args:
        suite: The tasks.
        episodes: How many to fly.
        seed: The first episode's scene.
        config: The limits to fly within, and under `remote` the description of another project's server.
        precision: The bundle's own by default.
        delay_ms: Simulated time from an observation to its chunk.
        execution: How chunks follow each other. The nodes fly `guided`.
        other_object: Keep each scene, but ask for the next object in it.
        ros: Fly through the three nodes over DDS, in real time and with their real delay.
    """
    from airvla_ros.evaluation.rollouts import Conditions, evaluate

    conditions = Conditions(model, precision, delay_ms / 1000, execution, other_object, ros, config)
    report({"suite": suite} | evaluate(conditions, range(seed, seed + episodes), workers), json)
