from typing import Annotated

from cyclopts import Parameter

from airvla_ros.cli.common import Model


def command(
    *,
    model: Model,
    config: str = "generic",
    namespace: str = "",
    provider: str = "auto",
    use_sim_time: Annotated[bool, Parameter(negative="")] = False,
    dry_run: Annotated[bool, Parameter(negative="")] = False,
) -> int:
    """Run the nodes without `ros2 launch`. Nothing is commanded until they are enabled.

    Args:
        config: The aircraft's YAML file, or the name of a shipped one.
        namespace: For the nodes and their relative topics.
        provider: cpu, cuda, tensorrt, or auto for the fastest that passes the reference check.
        use_sim_time: Follow `/clock`.
        dry_run: Do everything but command the controllers.
    """
    from airvla_ros.nodes.graph import onboard_graph
    from airvla_ros.nodes.processes import run_until_stopped

    return run_until_stopped(onboard_graph(model, config, namespace, provider, use_sim_time, dry_run))
