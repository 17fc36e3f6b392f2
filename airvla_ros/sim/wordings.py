"""How steps are put into words."""

from collections.abc import Sequence

from numpy.random import Generator

from airvla_ros.sim.layouts import pick
from airvla_ros.sim.semantics import TRAINED
from airvla_ros.sim.tasks import OPEN_DRAWER, POSITIONS, USES, Step
from airvla_ros.sim.things import HUES, ITEMS

NOUNS = {
    "cube": ("cube", "block"),
    "can": ("can", "cylinder"),
    "ball": ("ball", "sphere"),
    "plate": ("plate", "dish"),
    "box": ("box", "tray"),
    "drawer": ("drawer",),
    **{item: (item,) for item in ITEMS},
}
PREPOSITIONS = {"plate": ("on", "onto"), "box": ("in", "into"), "drawer": ("in", "into", "inside")}
PLACING = (
    "put {thing} {at} the {container}",
    "place {thing} {at} the {container}",
    "move {thing} to the {container}",
    "please bring {thing} to the {container}",
    "pick up {thing} and put it {at} the {container}",
    "grab {thing} then drop it {at} the {container}",
    "take {thing} and set it down {at} the {container}",
    "fly to {thing}, fetch it and place it {at} the {container}",
)
_MORE_PLACING = ("find {thing} and leave it {at} the {container}", "get {thing} and carry it to the {container}")
_ROTATING = ("rotate {thing}", "turn {thing}", "twist {thing}", "grab {thing} and turn it", "spin {thing} around")
_OPENING = (
    "open the drawer",
    "pull the drawer open",
    "pull out the drawer",
    "slide the drawer open",
    "open up the drawer",
)
_JOINS = ("{}, then {}", "{} and then {}", "first {}, then {}", "{} and {}", "{}, and after that {}")
_ANY = ("one", "object", "thing", "item")

_REMEDIES = ("something for that", "what I need", "something to help", "what would help")


def _phrase(rng: Generator, description: str, shape: str | None) -> str:
    """`shape` is that of the object, if a colour should come with its noun."""
    noun = pick(rng, NOUNS[shape] if shape else _ANY)
    if description in ("left", "right"):
        return pick(rng, ("the {0} {1}", "the {0}most {1}", "the {1} on the {0}")).format(description, noun)
    if description in POSITIONS:
        landmark = pick(rng, NOUNS[description.removeprefix("nearest ")])
        return f"the {noun} {pick(rng, ('nearest', 'nearest to', 'closest to'))} the {landmark}"
    if description in USES:
        return pick(rng, TRAINED[pick(rng, ("category", "use"))][description].split("|"))
    article = pick(rng, ("the", "the", "the", "a"))
    return f"{article} {description} {noun}" if description in HUES else f"{article} {pick(rng, NOUNS[description])}"


def _clause(rng: Generator, step: Step, thing: str) -> str:
    if step.skill == "rotate":
        return pick(rng, _ROTATING).format(thing=thing)
    at, container = pick(rng, PREPOSITIONS[step.container]), pick(rng, NOUNS[step.container])
    return pick(rng, PLACING + _MORE_PLACING).format(thing=thing, at=at, container=container)


def word(rng: Generator, steps: Sequence[Step], shapes: dict[str, str]) -> str:
    """`shapes` gives the noun that goes with a description. Without one it is "the red one"."""
    clauses = [
        pick(rng, _OPENING)
        if step == OPEN_DRAWER
        else _clause(rng, step, _phrase(rng, step.target, shapes.get(step.target)))
        for step in steps
    ]
    if len(steps) == 1:
        return clauses[0]
    if steps[0] == OPEN_DRAWER and steps[1].container == "drawer" and rng.random() < 0.5:
        clauses[1] = clauses[1].replace(" to the drawer", " into it").replace("the drawer", "it")
    return pick(rng, _JOINS).format(*clauses)


def word_by_meaning(rng: Generator, task: str, step: Step, wording: str) -> str:
    if task != "need":
        return _clause(rng, step, wording)
    return f"{wording}, {pick(rng, ('so ', ''))}{_clause(rng, step, pick(rng, _REMEDIES))}"
