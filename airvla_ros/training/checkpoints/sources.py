"""Find a checkpoint's files and its tokenizer, on disk or on the Hugging Face Hub."""

import re
from pathlib import Path

from airvla_ros.spec.bundle import TOKENIZER_FILE, WEIGHTS_FILE
from airvla_ros.spec.errors import InputError, one_line

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def _download(name: str, patterns: list[str]) -> Path:
    if not _HUB_ID.fullmatch(name):
        raise InputError(f"'{name}' does not exist, and is not a Hugging Face id")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # the Hub's client and its HTTP library share no narrower base
        raise InputError(f"'{name}' is not on disk, and Hugging Face did not give it: {one_line(error)}") from error


def find_checkpoint(checkpoint: str) -> Path:
    folder = Path(checkpoint).expanduser()
    if not folder.exists():
        folder = _download(
            checkpoint, ["*.json", "*model*.safetensors", "policy_*", f"*{TOKENIZER_FILE}", "*_METADATA"]
        )
    if folder.is_file():
        raise InputError(f"{folder} is a file; name the checkpoint's folder")
    # LeRobot's trainer saves the model one folder down.
    return folder / "pretrained_model" if (folder / "pretrained_model").is_dir() else folder


def find_weights(folder: Path) -> list[Path]:
    if (folder / WEIGHTS_FILE).exists():
        return [folder / WEIGHTS_FILE]
    if shards := sorted(folder.glob("model-*-of-*.safetensors")):
        return shards
    if (folder / "params").is_dir() or (folder / "_METADATA").exists():
        raise InputError(
            f"{folder} is a JAX checkpoint; convert it first with openpi's examples/convert_jax_model_to_pytorch.py"
        )
    raise InputError(f"{folder} has no {WEIGHTS_FILE}; pickled weights (.pt, .bin) are never read")


def find_tokenizer(source: str | Path) -> Path:
    """`source` is a SentencePiece file, a folder with one, or a Hugging Face id."""
    path = Path(source).expanduser()
    if path.is_file():
        return path
    folder = path if path.is_dir() else _download(str(source), [TOKENIZER_FILE])
    if not (found := sorted(folder.glob(f"**/*{TOKENIZER_FILE}"))):
        raise InputError(f"{source} has no {TOKENIZER_FILE}")
    return found[0]
