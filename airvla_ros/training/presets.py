"""How long and how fast each stage trains."""

from dataclasses import dataclass
from typing import Literal

from airvla_ros.training.stages import Schedule

Precision = Literal["fp32", "bf16"]


@dataclass(frozen=True)
class Preset:
    schedules: dict[str, Schedule]  # in the order in which they run
    noise_draws: int  # for each frame, whose prefix is then paid for once
    precision: Precision  # of the transformers' products
    recompute: bool  # gradient checkpointing
    export: bool


PRESETS = {
    "nano": Preset(
        {
            "stage1": Schedule(steps=5000, batch=48, peak_rate=1e-3, warmup=150, final_rate=1e-5),
            "stage2": Schedule(steps=750, batch=48, peak_rate=1e-4, warmup=100, final_rate=1e-5),
        },
        noise_draws=3,
        precision="fp32",
        recompute=False,
        export=True,
    ),
    # Appendix A. It does not say where stage 1's cosine ends.
    "paper": Preset(
        {
            "stage1": Schedule(steps=30_000, batch=32, peak_rate=5e-5, warmup=10_000, final_rate=0, save_every=1000),
            "stage2": Schedule(steps=10_000, batch=32, peak_rate=2e-5, warmup=2000, final_rate=1e-5),
        },
        noise_draws=1,
        precision="bf16",
        recompute=True,
        export=False,  # a GPU flies it through torch, and its graphs would double the bundle
    ),
}
