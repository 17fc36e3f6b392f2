from airvla_ros.cli.common import Count, Json, report


def command(*, tilings: Count | None = None, json: Json = False) -> int:
    """Check every Triton kernel against plain torch, and time it. With no GPU, interpret and compile them.

    Args:
        tilings: With no GPU, compile only this many of each kernel's tilings.
    """
    from airvla_ros.evaluation.bench_kernels import bench_kernels

    result = bench_kernels(tilings)
    report(result, json)
    return 0 if result["ok"] else 1
