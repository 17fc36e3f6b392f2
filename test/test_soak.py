"""A long flight against the motionless stand-in: `pytest test/test_soak.py --soak-minutes 30 -s`."""

import re
from pathlib import Path

import numpy as np
import pytest
from stand_in import onboard


def resident_megabytes(process):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def test_memory_stays_flat_and_ticks_stay_on_time(tmp_path, pytestconfig):
    if not (minutes := round(pytestconfig.getoption("soak_minutes"))):
        pytest.skip("a benchmark; give --soak-minutes")
    memory, counts = [], []
    with onboard(tmp_path, "soak") as aircraft:
        for minute in range(minutes + 1):  # the first, not counted, starts up and fills the black box
            aircraft.fly()
            aircraft.probe.spin(60)
            memory.append({name: round(resident_megabytes(process), 1) for name, process in aircraft.processes.items()})
            splitter = [array.status[0] for array in aircraft.diagnostics if "splitter" in array.status[0].name][-1]
            figures = {pair.key: pair.value for pair in splitter.values}
            counts.append((int(figures["late_ticks"]), int(figures["ticks"])))
            flying = sum(status.state == "flying" for status in aircraft.statuses) / len(aircraft.statuses)
            print(
                f"minute {minute}: {figures['late_ticks']}/{figures['ticks']} late, {flying:.1%} flying, MB", memory[-1]
            )
            for received in (aircraft.velocities, aircraft.trajectories, aircraft.grips, aircraft.diagnostics):
                received.clear()
    late, ticks = np.subtract(counts[-1], counts[0])
    assert late < 0.001 * ticks
    assert all(memory[-1][name] < 1.05 * memory[0][name] for name in memory[0])
