"""The little English that reading any instruction takes. It names nothing that an aircraft could handle."""

import re

_THANKS = r"please|kindly|thanks(?: a lot)?|thank you(?: very much)?"
_OPENING = (
    r"hey|hi|hello|ok|okay|alright|all right|now|just|simply|go ahead and|let's|try to|(?:be|make) sure (?:to|you)"
    r"|(?:would|do) you mind|(?:could|can|would|will) you(?: possibly)?|you (?:should|must|need to|have to)"
    r"|i(?: want| need| would like|'d like) you to|your (?:task|job) is to|(?:drone|robot)(?=,)"
    r"|why don't you|how about|is it possible to|it(?: is|'s) time to|help me(?: to)?|do me a favou?r and"
    r"|(?:it would be (?:good|great|nice)|i(?: would|'d) (?:like|love|appreciate) it) if you(?: could| would)?"
)
_CLOSING = r"for (?:me|us)|(?:if|when) you (?:can|could|would)|(?:will|would|could|can) you|(?:right )?now|ok|okay"
_COURTESY = re.compile(rf"^(?:{_OPENING})\b|(?:, )?\b(?:{_THANKS})\b,?|\b(?:{_CLOSING})$")


def plain(instruction: str) -> str:
    """Lower case, and without the courtesies and the final stop, which ask for nothing. One of those alone is kept."""
    text = " ".join(instruction.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())
    while (shorter := " ".join(_COURTESY.sub("", text).split()).strip(" ,.!?")) and shorter != text:
        text = shorter
    return text


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


ARTICLES = _set("the a an my your our his her their")
DETERMINERS = ARTICLES | _set("this that these those some")
PRONOUNS = _set("it them")
INDEFINITES = _set("something anything what whatever one thing item object stuff")
TOWARDS = _set("to into onto")
GOALS = TOWARDS | _set("on in inside within upon atop")
JOINS = _set("and then so , . ; : ! ?")
ASIDES = _set("for with of which that")  # what follows one of these describes a thing, and does not name it
QUESTIONS = _set("is are was were does did has where why when who which what how")

# These change nothing of what is asked.
ADVERBS = _set(
    "first next afterwards finally also now just very really quite too"
    " gently carefully slowly quickly softly safely neatly nicely directly"
)
FILLERS = _set(
    "i me we us you i'm i'd i've i'll we're we'd it's that's there's here there am is are be being been was were has"
    " have having had do does would could should will shall may might must want wants need needs like wish feel feeling"
    " see help coloured colored shaped"
)

# Each of these turns an instruction into another, though the encoder hardly tells it from its opposite.
PATHS = _set("over across around round back")  # only before a noun: "over the wall", but "over to the wall"
MARKS = PATHS | _set(
    "not no never cannot dont none nothing neither nor without except but instead unless if stop avoid"
    " up down out off from away outside under above behind beside between against through past at by nearest"
    " far farthest furthest before after until while or all every each both other again twice"
)
COLOURS = _set("black white grey red orange yellow green blue purple pink brown")  # the basic terms of English
CONTRASTS = COLOURS | _set(
    "left right front back rear top bottom middle upper inner outer forward backward north south east west"
    " clockwise anticlockwise counterclockwise big bigger biggest large larger largest small smaller smallest"
    " long short tall high low heavy light hot cold full empty first second third last two three four five six"
)

# Phrases that would be misread word by word.
IDIOMS = {
    re.compile(pattern): meaning
    for pattern, meaning in {
        r"n't\b": " not",
        r"\b(?:(?:i|you|we) can|can (?:i|you|we))\b": "could",
        r"\b(?:(?:nearest|closest|near)(?: to)?|(?:next|close) to)\b": "nearest",
        r"\b(?:underneath|beneath|below)\b": "under",
        r"\b(?:on top of|inside of|(?<!the )(?:right|straight) (?:in|on)(?:to)?(?= the))\b": "on",
        r"\b(?:feel|am|is|are|i'm|it's) so\b": "is",
        r"\bafter that\b": "then",
        r"\b(?:look|search) for\b": "find",
        r"\b(?:ends?|winds?) up\b": "is",
        r"\b(?:hold of|a bit|make sure(?: that)?)\b": "",
    }.items()
}

# The encoder puts "throw" as near to "drop" as "place" is, so verbs that mean the same are listed, under one of them.
_VERBS = {
    "put": "place set lay leave deposit position stick pop rest stow store load laid",
    "drop": "release",
    "lower": "",
    "move": "bring carry transfer transport deliver relocate shift convey return send brought",
    "take": "grab pick get fetch grasp grip lift raise collect retrieve seize taken",
    "go": "fly head travel approach find locate reach belong",
    "turn": "rotate twist spin swivel",
    "close": "shut",
    "pull": "tug",
    "open": "",
    "push": "",
}
CARRYING = _set(
    "go take move lower drop put"
)  # the parts of putting a thing somewhere, which a wording may name or not
PARTICLES = {
    "put": "down",
    "drop": "down",
    "lower": "down",
    "take": "up",
    "open": "up",
}  # which add nothing to that verb


def inflections(word: str) -> list[str]:
    """The regular ones, and some that are no words."""
    stems = word, word.removesuffix("e"), word + word[-1], word[:-1] + word[-1].replace("y", "i")
    return [word + "s", *(stem + ending for stem in stems for ending in ("es", "ed", "ing", "ish"))]


VERBS = {
    form: verb
    for verb, others in _VERBS.items()
    for word in (verb, *others.split())
    for form in (word, *inflections(word))
}
