"""The word groups in the annotations of labelled datasets."""

from typing import Literal

from airvla_ros.spec.files import Document


class Meanings(Document):
    format_version: Literal[1] = 1
    open_words: dict[str, tuple[str, ...]]
    exact_words: tuple[str, ...]
