"""Instructions with their steps, free of any scene, from which nano learns to read."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from airvla_ros.sim.layouts import pick
from airvla_ros.sim.semantics import KEY_WORDS, TRAINED
from airvla_ros.sim.tasks import OPEN_DRAWER, POSITIONS, USES, WAIT, Step
from airvla_ros.sim.things import CONTAINERS, HUES, ITEMS, SHAPES
from airvla_ros.sim.wordings import JOINS, NOUNS, phrase, word, word_by_meaning
from airvla_ros.transforms.meanings import Meanings

MEANINGS = Meanings(
    open_words={
        use: (*KEY_WORDS[use].split(), *(name for name, item in ITEMS.items() if item.use == use)) for use in USES
    },
    exact_words=(*HUES, *(noun for shape in SHAPES for noun in NOUNS[shape]), "left", "right", "nearest", "closest"),
)
_COURTESIES = (
    "please {}",
    "{} please",
    "could you {}",
    "would you {} for me",
    "now {}",
    "{}, thank you",
    "go and {}",
    "kindly {}",
    "just {}",
)
_FILLERS = "a an the some any my our your this that so very really for with to of up down like take one thing"
_ANY_KEY_WORD = {word for group in KEY_WORDS.values() for word in group.split()}


def _garbled(rng: Generator, task: str, use: str) -> str:
    """Any use's wording with this one's words in it, as it comes out when an unknown word is guessed."""
    said = pick(rng, TRAINED[task][pick(rng, USES)].split("|")).split()
    said = [pick(rng, (use, pick(rng, KEY_WORDS[use].split()))) if word in _ANY_KEY_WORD else word for word in said]
    for _ in range(rng.integers(3)):
        said.insert(rng.integers(1, len(said) + 1), pick(rng, _FILLERS.split()))
    return " ".join(said)


def _loosely(rng: Generator, thing: str, container: str) -> str:
    """Placing, as people type it in a hurry."""
    verb = pick(
        rng, ("", "", "put", "place", "move", "bring", "take", "drop", "set", "fetch", "grab", "pick up", "fly")
    )
    where = f"{pick(rng, ('on', 'in', 'to', 'onto', 'into', 'down on', 'and put it in', ''))} the {container}"
    return " ".join(pick(rng, (f"{verb} {thing} {where}",) * 4 + (f"{where} {verb} {thing}",)).split())


def _unflyable(rng: Generator, thing: str, other: str) -> str:
    """Known words that ask for nothing that the aircraft has learnt."""
    verb, container = pick(rng, ("put", "move", "pick up", "grab", "take", "drop")), pick(rng, CONTAINERS)
    forms = (
        thing,
        f"{pick(rng, USES)} {pick(rng, (thing, f'the {container}', f'{thing} in the {container}'))}",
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
        return _unflyable(rng, *(phrase(rng, name, shapes.get(name)) for name in things)), [WAIT]
    if kind in ("two", "three"):
        steps = [step(outside), step(outside)]
        if rng.random() < 0.5:
            steps[rng.integers(2)] = OPEN_DRAWER
        if steps[0] == OPEN_DRAWER and rng.random() < 0.6:
            steps[1] = steps[1]._replace(skill="place", container="drawer")
        text = word(rng, steps, shapes)
        if steps[1].container == "drawer" and rng.random() < 0.4:
            text = re.sub(r" (in|inside) it$", r" \1", text)
        if kind == "three":  # more than a plan holds
            return pick(rng, JOINS).format(text, word(rng, [step(CONTAINERS)], shapes)), [WAIT]
        return text, steps
    if kind == "meaning":
        lone = step(CONTAINERS, USES)
        task = pick(rng, list(TRAINED))
        wording = (
            _garbled(rng, task, lone.target) if rng.random() < 0.6 else pick(rng, TRAINED[task][lone.target].split("|"))
        )
        text = word_by_meaning(rng, task, lone, wording)
    else:
        lone = (
            OPEN_DRAWER
            if rng.random() < 0.06
            else step(CONTAINERS, POSITIONS)
            if rng.random() < 0.25
            else step(CONTAINERS)
        )
        text = word(rng, [lone], shapes)
        if lone.skill == "place" and lone.target not in POSITIONS and rng.random() < 0.3:
            text = _loosely(rng, phrase(rng, lone.target, shapes.get(lone.target)), pick(rng, NOUNS[lone.container]))
    return text, [OPEN_DRAWER, lone] if lone.container == "drawer" else [lone]  # nothing goes into a shut drawer


def captions(count: int) -> Iterator[tuple[str, list[Step]]]:
    rng = np.random.default_rng(0)
    for _ in range(count):
        text, steps = _caption(rng)
        if rng.random() < 0.1:
            text = re.sub(r"\bthe ", "", text)
        yield pick(rng, _COURTESIES).format(text) if rng.random() < 0.2 else text, steps
