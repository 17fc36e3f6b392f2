"""How steps are put into words."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from airvla_ros.sim.layouts import pick
from airvla_ros.sim.tasks import OPEN_DRAWER, POSITIONS, USES, WAIT, Step
from airvla_ros.sim.things import CONTAINERS, HUES, ITEMS, SHAPES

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
ROTATING = ("rotate {thing}", "turn {thing}", "twist {thing}", "grab {thing} and turn it", "spin {thing} around")
_OPENING = (
    "open the drawer",
    "pull the drawer open",
    "pull out the drawer",
    "slide the drawer open",
    "open up the drawer",
)
_JOINS = ("{}, then {}", "{} and then {}", "first {}, then {}", "{} and {}", "{}, and after that {}")
_COURTESIES = ("please {}", "{} please", "could you {}", "would you {} for me", "now {}", "{}, thank you", "go and {}")
_ANY = ("one", "object", "thing", "item")

# The semantic suite's three tasks. For each use: the wordings of the demonstrations, then those that are scored.
SEMANTIC = {
    "category": {
        "drink": (("the drink", "a drink", "some water", "the refreshment", "some coffee"), ("the beverage", "some juice", "a soda", "some tea")),
        "eat": (("the food", "some food", "a meal", "the edible item", "my lunch"), ("a snack", "my dinner", "some breakfast", "the foodstuff")),
        "clean": (("the cleaning tool", "the cleaner", "the washing item", "a wipe"), ("the scrubber", "the cleansing tool", "the dishwashing item", "the scouring thing")),
        "write": (("the writing tool", "the stationery", "a pen", "the drawing item"), ("a pencil", "the handwriting tool", "the sketching thing", "a crayon")),
        "light": (("the light", "a light source", "the lighting", "a lamp"), ("the lantern", "a source of illumination", "a torch", "the glowing thing")),
        "play": (("the toy", "a toy", "the game", "the toy animal"), ("the plaything", "a doll", "one of the toys", "the playful item")),
    },
    "use": {
        "drink": (("something to drink", "something for drinking", "what I could drink", "something for my thirst"), ("something to sip", "a thing that I could gulp down", "something drinkable", "something for hydration")),
        "eat": (("something to eat", "something for eating", "a thing that I could eat", "something for my hunger"), ("something to munch", "what I could chew", "something tasty", "something to snack on")),
        "clean": (("something to clean with", "something to wash up with", "what I use for cleaning", "something for a mess"), ("something to scrub with", "a thing for wiping", "something to mop up with", "what I could rinse with")),
        "write": (("something to write with", "something to draw with", "what I use for writing", "something for a note"), ("something to scribble with", "a thing to sketch with", "something to take notes with", "what I could doodle with")),
        "light": (("something to light", "something that gives light", "a thing to burn", "something to see with in the dark"), ("something to illuminate with", "a thing that glows", "something with a flame", "something bright")),
        "play": (("something to play with", "something for playing", "what a child would play with", "something fun"), ("something for a kid", "a thing for playtime", "something for my toddler", "something for amusement")),
    },
    "need": {
        "drink": (("I am thirsty", "I want to drink", "I need some water", "I feel so thirsty"), ("I am parched", "I feel dehydrated", "I would like a sip", "I need to hydrate")),
        "eat": (("I am hungry", "I want to eat", "it is time for lunch", "I feel very hungry"), ("I am starving", "I feel famished", "it is time for dinner", "I have an appetite")),
        "clean": (("it is dirty here", "I have to clean", "I need to wash up", "there is a mess"), ("it is filthy here", "there is a stain", "it is so messy", "I have to tidy up")),
        "write": (("I want to write", "I have to write a note", "I would like to draw", "I need to sign"), ("I want to sketch", "I need a signature", "I have some notes to take", "I feel like scribbling")),
        "light": (("it is dark here", "I need some light", "it is too dark to see", "it is night"), ("it is so dim", "I am in darkness", "it is nighttime", "there is a blackout")),
        "play": (("I want to play", "I am bored", "the child wants some fun", "it is time for a game"), ("the kids want something", "it is playtime", "I feel playful", "I need some entertainment")),
    },
}  # fmt: skip
_REMEDIES = ("something for that", "what I need", "something to help", "what would help")
# An unknown word may be read as one of the first. It never is beside one of the second, which it might qualify.
OPEN_WORDS = [
    "drink",
    "drinking",
    "water",
    "refreshment",
    "coffee",
    "thirst",
    "thirsty",
    "food",
    "meal",
    "edible",
    "lunch",
    "eat",
    "eating",
    "hunger",
    "hungry",
    "clean",
    "cleaning",
    "cleaner",
    "wash",
    "washing",
    "wipe",
    "mess",
    "dirty",
    "write",
    "writing",
    "stationery",
    "pen",
    "draw",
    "drawing",
    "note",
    "sign",
    "light",
    "lighting",
    "lamp",
    "burn",
    "dark",
    "night",
    "toy",
    "game",
    "play",
    "playing",
    "child",
    "fun",
    "bored",
] + list(ITEMS)
EXACT_WORDS = [*HUES, *(noun for shape in SHAPES for noun in NOUNS[shape]), "left", "right", "nearest", "closest"]


def _phrase(rng: Generator, description: str, shape: str | None) -> str:
    """`shape` is that of the object, if a colour should come with its noun."""
    noun = pick(rng, NOUNS[shape] if shape else _ANY)
    if description in ("left", "right"):
        return pick(rng, ("the {0} {1}", "the {0}most {1}", "the {1} on the {0}")).format(description, noun)
    if description in POSITIONS:
        landmark = pick(rng, NOUNS[description.removeprefix("nearest ")])
        return f"the {noun} {pick(rng, ('nearest', 'nearest to', 'closest to'))} the {landmark}"
    if description in USES:
        return pick(rng, SEMANTIC[pick(rng, ("category", "use"))][description][0])
    article = pick(rng, ("the", "the", "the", "a"))
    return f"{article} {description} {noun}" if description in HUES else f"{article} {pick(rng, NOUNS[description])}"


def _clause(rng: Generator, step: Step, thing: str) -> str:
    if step.skill == "rotate":
        return pick(rng, ROTATING).format(thing=thing)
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


def word_by_meaning(rng: Generator, task: str, step: Step, scored: bool) -> str:
    phrase = pick(rng, SEMANTIC[task][step.target][scored])
    if task != "need":
        return _clause(rng, step, phrase)
    return f"{phrase}, {pick(rng, ('so ', ''))}{_clause(rng, step, pick(rng, _REMEDIES))}"


def _unflyable(rng: Generator, thing: str, other: str) -> str:
    """Known words that ask for nothing that the aircraft has learnt."""
    verb, container = pick(rng, ("put", "move", "pick up", "grab", "take", "drop")), pick(rng, CONTAINERS)
    forms = (
        thing,
        f"{pick(rng, (verb, verb, 'open', 'fly to'))} {thing}",
        f"{verb} {thing} {pick(rng, ('on', 'in', 'to'))} {other}",
        f"{pick(rng, (verb, 'turn'))} the {container}",
        f"{verb} it in the {container}",
        f"take {thing} out of the {container}",
        f"{pick(rng, ('fly', 'go', 'move', 'turn'))} {pick(rng, ('up', 'down', 'left', 'right'))}",
    )
    return pick(rng, forms)


def _caption(rng: Generator) -> tuple[str, list[Step]]:
    def step(containers: Sequence[str], *groups: Sequence[str]) -> Step:
        target = pick(rng, pick(rng, groups or (list(HUES), list(HUES), list(SHAPES), list(ITEMS), USES)))
        return Step("rotate", target) if rng.random() < 0.15 else Step("place", target, pick(rng, containers))

    shapes = {name: pick(rng, list(SHAPES)) for name in (*HUES, *POSITIONS) if rng.random() < 0.6}
    kind, outside = (
        rng.choice(["one", "two", "three", "meaning", "none"], p=(0.32, 0.3, 0.04, 0.27, 0.07)),
        CONTAINERS[:2],
    )
    if kind == "none":
        things = (step(outside).target for _ in range(2))
        return _unflyable(rng, *(_phrase(rng, name, shapes.get(name)) for name in things)), [WAIT]
    if kind in ("two", "three"):
        steps = [step(outside), step(outside)]
        if rng.random() < 0.5:
            steps[rng.integers(2)] = OPEN_DRAWER
        if steps[0] == OPEN_DRAWER and rng.random() < 0.6:
            steps[1] = steps[1]._replace(skill="place", container="drawer")
        text = word(rng, steps, shapes)
        if kind == "three":  # more than a plan holds
            return pick(rng, _JOINS).format(text, word(rng, [step(CONTAINERS)], shapes)), [WAIT]
        return text, steps
    if kind == "meaning":
        lone = step(CONTAINERS, USES)
        text = word_by_meaning(rng, pick(rng, list(SEMANTIC)), lone, scored=False)
    else:
        lone = (
            OPEN_DRAWER
            if rng.random() < 0.06
            else step(CONTAINERS, POSITIONS)
            if rng.random() < 0.25
            else step(CONTAINERS)
        )
        text = word(rng, [lone], shapes)
    return text, [OPEN_DRAWER, lone] if lone.container == "drawer" else [lone]  # nothing goes into a shut drawer


def captions(count: int) -> Iterator[tuple[str, list[Step]]]:
    """Instructions with their steps, free of any scene. None holds a scored wording."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        text, steps = _caption(rng)
        yield pick(rng, _COURTESIES).format(text) if rng.random() < 0.2 else text, steps
