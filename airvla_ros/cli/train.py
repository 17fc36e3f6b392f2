from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from airvla_ros.cli.common import Count, Json, Seed, report


def command(
    data: Path,
    out: Path,
    *,
    length: Annotated[float, Parameter(validator=validators.Number(gt=0, lte=1000))] = 1.0,
    seed: Seed = 0,
    threads: Count = 1,
    json: Json = False,
) -> None:
    """Train a nano model, both stages. The same command resumes an interrupted run.

    Args:
        data: A dataset from `airvla collect`.
        out: The new bundle's folder. Checkpoints go beside it.
        length: Multiplies the steps of every stage.
        seed: For the initial weights and the batches.
        threads: CPU threads. Use more than one only on idle cores.
    """
    import torch

    from airvla_ros.training.train import train

    torch.set_num_threads(threads)
    bundle, held_out_loss = train(data, out, length, seed)
    report({"bundle": bundle.folder, "held_out_loss": held_out_loss}, json)
