"""The models of the paper's Tables 1 and 2, as settings of the one network."""

from airvla_ros.spec.network import MovementConfig

VARIANTS: dict[str, MovementConfig | None] = {
    "single-head": None,  # row (a)
    "b": MovementConfig(experts=1, semantics=False, grasp=False, intent=False),
    "c": MovementConfig(experts=1, grasp=False),
    "d": MovementConfig(experts=1, semantics=False),
    "e": MovementConfig(experts=1, stop_gradient=False),
    "f": MovementConfig(experts=1),
    "full": MovementConfig(),  # row (g)
    "soft-moe": MovementConfig(semantics=False, grasp=False, intent=False, mixing="soft-action"),
    "hard-moe": MovementConfig(semantics=False, grasp=False, intent=False, mixing="hard-action"),
}
