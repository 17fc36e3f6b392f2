"""Checked reading and atomic writing."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from airvla_ros.spec.errors import InputError

MAX_DOCUMENT_BYTES = 256 * 1024


class Document(BaseModel):
    """Part of a file that people edit: a misspelt key or a NaN is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _true_is_not_one(cls, tree: Any) -> Any:
        for key, field in cls.model_fields.items():
            if isinstance(tree, dict) and isinstance(tree.get(key), bool) and field.annotation in (int, float):
                raise ValueError(f"{key} should be a number")
        return tree


D = TypeVar("D", bound=Document)


def read_tree(path: Path) -> Any:
    """Parse YAML 1.2, of which JSON is a subset. Duplicate keys are refused."""
    try:
        with path.open("rb") as file:
            if len(content := file.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
                raise ValueError(f"larger than {MAX_DOCUMENT_BYTES // 1024} KB")
        if (tree := YAML(typ="safe", pure=True).load(content)) is None:
            raise ValueError("the file is empty")
        # A version is compared as it stands, where pydantic would convert any other quoted number.
        if isinstance(tree, dict) and isinstance(version := tree.get("format_version"), str) and version.isdecimal():
            tree["format_version"] = int(version)
        return tree
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except RecursionError as error:
        raise InputError(f"{path}: nested too deeply") from error
    except MarkedYAMLError as error:
        problem = "indent with spaces, not tabs" if "character '\\t'" in error.problem else error.problem
        # A duplicate key's message goes on to quote both values, which may be whole sections.
        raise InputError(
            f"{path}, line {error.problem_mark.line + 1}: {problem.partition(' with value')[0]}"
        ) from error
    except ReaderError as error:
        raise InputError(f"{path}: unreadable text at position {error.position}; save it as UTF-8") from error
    except (YAMLError, ValueError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from error


def validate(kind: type[D], tree: Any, source: Path | str) -> D:
    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        # A misspelt key also leaves a required one missing; the misspelling is the cause.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(f"{source}: " + "; ".join(map(_describe, problems[:3]))) from error


def _describe(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"unknown key '{key}'"
    reason = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "model_type":  # pydantic names our class, which the file's author has never seen
        reason = "should be a map of keys and values"
    if problem["type"] != "value_error" and isinstance(problem["input"], str | int | float):
        reason += f" (it is {problem['input']!r:.60})"
    return f"{key}: {reason}" if key else reason


def read_document(kind: type[D], path: Path) -> D:
    return validate(kind, read_tree(path), path)


def write_document(document: Document, path: Path) -> None:
    with atomic(path) as draft:
        draft.write_text(document.model_dump_json(indent=1) + "\n", encoding="utf-8")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft path, for a file or a folder, that becomes `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    drafts = path.with_name(f".{path.name}.{os.getpid()}.draft")
    drafts.mkdir(exist_ok=True)
    try:
        yield (draft := drafts / path.name)
        if draft.is_file():  # some writers make their files private, whatever the umask
            draft.chmod(drafts.stat().st_mode & 0o666)
        os.replace(draft, path)
    finally:
        shutil.rmtree(drafts)
