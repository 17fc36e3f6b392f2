from typing import Literal

from airvla_ros.cli.common import Count, Json, Model, report


def command(
    *, model: Model = "nano", precision: Literal["fp32", "int8"] | None = None, runs: Count = 200, json: Json = False
) -> None:
    """Time one chunk, beside the plain eager torch sampler on the same core.

    Args:
        precision: The bundle's own by default.
        runs: Chunks to time on each side.
    """
    from airvla_ros.evaluation.bench_policy import bench_policy

    report(bench_policy(model, precision, runs), json)
