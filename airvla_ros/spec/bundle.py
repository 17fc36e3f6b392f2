"""A model as a folder: its manifest, and the files that the manifest vouches for."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, model_validator

from airvla_ros.spec.conventions import Conventions
from airvla_ros.spec.errors import InputError
from airvla_ros.spec.files import Document, read_tree, validate, write_document
from airvla_ros.spec.network import NetworkConfig
from airvla_ros.spec.resources import share_folder

FORMAT_VERSION = 1
MANIFEST_FILE = "airvla.json"
WEIGHTS_FILE = "model.safetensors"
REFERENCE_FILE = "reference.safetensors"
VOCABULARY_FILE = "vocabulary.txt"
TOKENIZER_FILE = "tokenizer.model"

Precision = Literal["fp32", "int8"]
ResizeFilter = Literal["area", "bilinear", "bilinear-aliased"]
Pi05Prompt = Literal["state", "padded-state", "no-state"]
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


def graph_files(precision: Precision) -> tuple[str, str]:
    """The graph that runs once a chunk, and the one that runs once an Euler step."""
    return f"prefix.{precision}.onnx", f"step.{precision}.onnx"


class Normalisation(Document):
    """The model sees (value - centre) / scale."""

    centre: tuple[float, ...]
    scale: tuple[PositiveFloat, ...]


class Manifest(Conventions):
    format_version: Literal[1] = 1
    network: NetworkConfig
    resize_filter: ResizeFilter
    prompt_form: Literal["words", Pi05Prompt]
    max_tokens: Annotated[int, Field(ge=2, le=1024)] = 200
    state_normalisation: Normalisation
    action_normalisation: Normalisation
    precision: Precision = "fp32"  # of the graph to fly when none is asked for
    reference_images: Literal["recorded", "stock"] = "recorded"  # stock: not from this model's own data
    files: dict[FileName, str] = Field(default_factory=dict)  # SHA-256 by name

    @model_validator(mode="after")
    def _sizes_agree(self) -> "Manifest":
        for key, size in (("state_normalisation", self.state_size), ("action_normalisation", self.action_size)):
            statistics = getattr(self, key)
            if len(statistics.centre) != size or len(statistics.scale) != size:
                raise ValueError(f"{key} must have {size} centres and {size} scales")
        if self.action_size > self.network.action_width:
            raise ValueError(f"network.action_width is under the {self.action_size} values of an action")
        if self.network.prefix.layers != self.network.expert.layers:
            raise ValueError("network.prefix and network.expert must have equally many layers")
        return self


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, model: str | Path) -> "Bundle":
        """`model` is a folder, or the name of a shipped model."""
        folder = Path(model).expanduser()
        if not folder.exists() and folder.name == str(model):
            folder = share_folder() / "models" / model
        if not (folder / MANIFEST_FILE).is_file():
            raise InputError(f"'{model}' is neither a shipped model nor a folder with an {MANIFEST_FILE}")
        tree = read_tree(folder / MANIFEST_FILE)
        if isinstance(tree, dict) and tree.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{folder / MANIFEST_FILE}: format_version is {tree.get('format_version')!r};"
                f" this release reads {FORMAT_VERSION}"
            )
        return cls(folder, validate(Manifest, tree, folder / MANIFEST_FILE))

    def has(self, name: str) -> bool:
        return name in self.manifest.files

    def file(self, name: str) -> Path:
        """The path of a file, once its checksum holds."""
        path = self.folder / name
        if not self.has(name) or not path.is_file():
            raise InputError(f"the bundle {self.folder} lacks {name}")
        if _sha256(path) != self.manifest.files[name]:
            raise InputError(f"{path} is damaged: its checksum is not the one in {MANIFEST_FILE}")
        return path

    def with_files(self, *names: str) -> "Bundle":
        """Enter files that are already in the folder into the manifest, and write it."""
        files = self.manifest.files | {name: _sha256(self.folder / name) for name in names}
        manifest = self.manifest.model_copy(update={"files": files})
        write_document(manifest, self.folder / MANIFEST_FILE)
        return Bundle(self.folder, manifest)
