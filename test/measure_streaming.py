"""nano on data with no labels, its memory and what it learns: `python test/measure_streaming.py`."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from training_data import AIRVLA, checkpoints, curve, write_demonstrations

from airvla_ros import Policy
from airvla_ros.data.datasets import open_dataset
from airvla_ros.transforms.actions import uav_factors


def train(data, out, length):
    """Return its peak memory in MB."""
    command = [*AIRVLA, "train", data, out, "--length", str(length), "--workers", "1", "--no-export"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, f"training failed; its checkpoints are in {checkpoints(out)}"
    return usage.ru_maxrss >> 10


def explained(model, data):
    """The share of the variance of the first UAV command, forward and left."""
    policy, dataset = Policy.load(model), open_dataset(data)
    flown, wanted = [], []
    for index in range(len(dataset)):
        episode = dataset.read(index, slice(1))
        chunk = policy.infer({"drone": episode.images["drone"][0]}, episode.state[0], episode.instruction, index)
        flown.append(chunk.uav[0, :2])
        wanted.append((episode.action[0, :4] * uav_factors(dataset.conventions))[:2])
    return 1 - np.mean(np.subtract(flown, wanted) ** 2) / np.var(wanted, axis=0).mean()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for episodes in (60, 600):
            data = write_demonstrations(Path(f"data{episodes}"), episodes, frames=200)
            print(f"{200 * episodes} frames: {train(data, Path(f'model{episodes}'), 0.002)} MB at most", flush=True)
        train(write_demonstrations(Path("dots"), 200), model := Path("model"), 0.06)
        waiting, seconds = (sum(curve(model, "stage1", name).values()) for name in ("seconds_waiting", "seconds"))
        share = explained(model, write_demonstrations(Path("new_dots"), 100, seed=1))
        print(f"after 300 steps: {share:.0%} of the variance explained, {waiting / seconds:.0%} of the time waiting")
