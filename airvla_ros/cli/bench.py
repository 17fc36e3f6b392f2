from cyclopts import App

from airvla_ros.cli import bench_kernels, bench_pipeline, bench_policy

command = App(name="bench", help="Measure latency beside a baseline, in one run.")
command.command(bench_policy.command, name="policy")
command.command(bench_pipeline.command, name="pipeline")
command.command(bench_kernels.command, name="kernels")
