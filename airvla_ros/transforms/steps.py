"""A rough parse of an English instruction into steps: a verb, what it acts on, and where that goes.

It need not be right, only consistent, since shown and new instructions are compared through the same parse.
"""

import re
from collections.abc import Container
from dataclasses import dataclass, field

from airvla_ros.transforms import english
from airvla_ros.transforms.english import ARTICLES, DETERMINERS, FILLERS, GOALS, INDEFINITES, JOINS, PRONOUNS, VERBS

# The roles in "I am cold (aside), put the cup (thing) on the left (where) in the sink (goal)". A mark is a role too.
THING, GOAL, WHERE, ASIDE = "thing", "goal", "where", "aside"
INDEFINITE = "indefinite"  # has no words: "something" or "the one" stands for the thing
_FUNCTION_WORDS = DETERMINERS | PRONOUNS | INDEFINITES | GOALS | JOINS | FILLERS | english.ASIDES | english.MARKS
_TOKEN = re.compile(r"-?\d+(?:\.\d+)?|\w+(?:'\w+)?|[,.;:!?]")


@dataclass
class Step:
    verb: str = ""  # the last, as in "grab the cup and turn it"
    said: list[str] = field(default_factory=list)  # all its verbs, as they were written
    marks: set[str] = field(default_factory=set)
    phrases: dict[str, list[str]] = field(default_factory=dict)  # content words, by role
    towards: bool = False  # "to the shelf" is a goal after any verb; "on the shelf" may only say where a thing is

    def add(self, role: str, *words: str) -> None:
        self.phrases[role] = list(dict.fromkeys([*self.phrases.get(role, ()), *words]))

    def move(self, words: Container[str], old: str, new: str) -> None:
        if moved := [word for word in self.phrases.get(old, ()) if word in words]:
            self.add(new, *moved)
            if kept := [word for word in self.phrases.pop(old) if word not in moved]:
                self.add(old, *kept)

    @property
    def has_object(self) -> bool:
        return THING in self.phrases or INDEFINITE in self.phrases


def verb_of(word: str) -> str:
    return VERBS.get(word, word)


def _tokens(text: str) -> list[str]:
    for idiom, meaning in english.IDIOMS.items():
        text = idiom.sub(meaning, text)
    tokens = _TOKEN.findall(text)
    pairs = zip([".", *tokens], tokens, strict=False)
    return [word for before, word in pairs if word not in english.ADVERBS or before in ARTICLES]


def _is_verb(word: str, before: str, nouns: Container[str]) -> bool:
    if word in VERBS:
        return before not in ARTICLES
    return before in JOINS and word not in _FUNCTION_WORDS and word not in nouns


def _clauses(tokens: list[str], nouns: Container[str]) -> list[Step]:
    """One for each verb, and for each further goal."""
    clauses, role, approaching = [Step()], ASIDE, False
    for before, word, after in zip([".", *tokens], tokens, [*tokens[1:], "."], strict=False):
        clause = clauses[-1]
        if _is_verb(word, before, nouns):
            clauses.append(Step(verb_of(word), [word]))
            role, approaching = THING, verb_of(word) == "go" and before in JOINS
        elif word in JOINS:
            role = ASIDE
        elif word == "to" and (after in VERBS or (after not in DETERMINERS and before in INDEFINITES | FILLERS)):
            role = ASIDE  # "something to drink"
        elif word in english.ASIDES or word == "to":
            if approaching and not clause.phrases:  # "fly to the cup", "search for the cup"
                continue
            if word == "to":
                role = _to_goal(clauses, word)
            elif word != "that" or before not in VERBS.keys() | GOALS | english.MARKS:
                role = ASIDE
        elif word in GOALS:
            role = _to_goal(clauses, word)
        elif word in english.MARKS:
            if word != english.PARTICLES.get(clause.verb) and (word not in english.PATHS or after in DETERMINERS):
                clause.marks.add(word)
                role = THING if before in clause.said else word  # "pull out the plug" is "pull the plug out"
        elif word in INDEFINITES:
            if role in (THING, ASIDE):
                clause.add(INDEFINITE)
                role = ASIDE
        elif word in DETERMINERS:
            if role == GOAL and clause.phrases[GOAL]:  # "put in the box the cup"
                role = THING
        elif word not in _FUNCTION_WORDS or before in ARTICLES:
            clause.add(role, word)
    return clauses


def _to_goal(clauses: list[Step], preposition: str) -> str:
    if clauses[-1].phrases.get(GOAL):
        clauses.append(Step())
    clauses[-1].add(GOAL)
    clauses[-1].towards |= preposition in english.TOWARDS
    return GOAL


def _absorb(step: Step, clause: Step) -> None:
    step.verb, step.towards = clause.verb or step.verb, step.towards or clause.towards
    step.said += clause.said
    step.marks |= clause.marks
    if clause.phrases.get(GOAL):
        step.move(step.phrases.get(GOAL, ()), GOAL, WHERE)
    for role, words in clause.phrases.items():
        step.add(role, *words)


def parse(text: str, nouns: Container[str] = ()) -> list[Step]:
    """`text` is plain. A clause's first word is taken for a verb, unless it is one of `nouns`."""
    first, *clauses = _clauses(_tokens(text), nouns)
    steps = [first]
    for clause in clauses:
        if clause.has_object and steps[-1].has_object and steps[-1].verb:
            steps.append(clause)
        else:
            _absorb(steps[-1], clause)
    if first.phrases.get(GOAL) == []:  # "in it" needs an earlier step to refer to
        first.phrases[WHERE] = first.phrases.pop(GOAL)
    for step in steps:
        if not step.has_object:  # "the cup goes on the shelf"
            step.move(step.phrases.get(ASIDE, ()), ASIDE, THING)
        if GOAL in step.phrases and step.verb in {"", *english.CARRYING} and (step.verb != "take" or step.towards):
            step.verb = "put"
    return steps
