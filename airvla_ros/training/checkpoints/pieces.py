"""Current LeRobot saves its tokenizer only as a tokenizer.json. A bundle holds the SentencePiece model that it was."""

import json
import re
from pathlib import Path

import numpy as np
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]
from tokenizers import Tokenizer

from airvla_ros.spec.errors import InputError, one_line
from airvla_ros.transforms.prompt import pi05_prompt

_Piece = ModelProto.SentencePiece
_PROBES = ("put the red cube on the plate", "Open the top drawer, then rotate the valve by 90°.")


def sentencepiece_model(path: Path) -> bytes:
    if path.suffix != ".json":
        return path.read_bytes()
    try:
        tree = json.loads(path.read_bytes()) | {"padding": None, "truncation": None}
        model, theirs = _converted(tree), Tokenizer.from_str(json.dumps(tree)).compile()
        ours = SentencePieceProcessor(model_proto=model)
    except Exception as error:  # the tokenizers library raises no narrower one
        raise InputError(f"{path} is not a tokenizer like PaliGemma's: {one_line(error)}") from error
    for prompt in (pi05_prompt(probe, np.linspace(-1.1, 1, 8)) for probe in _PROBES):
        if ours.encode(prompt) != list(theirs.encode(prompt, add_special_tokens=False).ids):
            raise InputError(f"{path} splits text otherwise than SentencePiece; name a tokenizer.model by --tokenizer")
    return model


def _converted(tree: dict) -> bytes:
    """A piece's score is the rank of the first merge that makes it."""
    model, proto = tree["model"], ModelProto()
    merged = ["".join(pair.split(" ") if isinstance(pair, str) else pair) for pair in model["merges"]]
    ranks = {piece: rank for rank, piece in reversed(list(enumerate(merged)))}
    added = {token["content"]: token["special"] for token in tree["added_tokens"]}
    for piece in sorted(model["vocab"], key=model["vocab"].get):
        if piece == model["unk_token"]:
            kind = _Piece.UNKNOWN
        elif piece in added:
            kind = _Piece.CONTROL if added[piece] else _Piece.USER_DEFINED
        else:
            kind = _Piece.BYTE if re.fullmatch(r"<0x[0-9A-F]{2}>", piece) else _Piece.NORMAL
        proto.pieces.add(piece=piece, type=kind, score=-ranks.get(piece, len(merged)))
    trainer, normaliser = proto.trainer_spec, proto.normalizer_spec
    trainer.model_type, trainer.byte_fallback = TrainerSpec.BPE, model["byte_fallback"]
    trainer.unk_piece = model["unk_token"]
    (trainer.bos_piece,) = {"<bos>"} & added.keys() or {"<s>"} & added.keys()
    normaliser.name, normaliser.add_dummy_prefix, normaliser.remove_extra_whitespaces = "identity", False, False
    return bytes(proto.SerializeToString())
