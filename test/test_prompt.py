"""What the model is shown: its prompt and its images."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sentencepiece import SentencePieceProcessor
from tiny_models import INSTRUCTION, PI05_TINY, SMALL, needs_pi05_tiny, write_sentencepiece

from airvla_ros.spec.errors import InputError
from airvla_ros.transforms.prompt import PieceTokenizer, WordTokenizer, pi05_prompt
from airvla_ros.transforms.resize import fit_square

STATE = np.array([0, -2], np.float32)


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    return write_sentencepiece(tmp_path_factory.mktemp("pieces") / "tokenizer.model")


def tokenizer(path, form="state", max_tokens=200, network=SMALL):
    return PieceTokenizer(path, SimpleNamespace(prompt_form=form, max_tokens=max_tokens, network=network))


@needs_pi05_tiny
def test_prompts_are_exactly_lerobots():
    cases = json.loads((PI05_TINY / "prompts.json").read_text())
    assert len(cases) == 6
    for case in cases:
        assert pi05_prompt(case["task"], np.array(case["state"], np.float32)) == case["prompt"]


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("state", "Task: put the Cube, State: 128 -1;\nAction: "),
        ("padded-state", f"Task: put the Cube, State: 128 -1{' 128' * 30};\nAction: "),
        ("no-state", "put the Cube\n"),
    ],
)
def test_tokens_are_bos_then_the_prompt(pieces, form, text):
    ids, decoder = tokenizer(pieces, form).encode(" put_the\nCube", STATE), SentencePieceProcessor(str(pieces))
    assert (ids.dtype, ids[0]) == (np.int64, decoder.bos_id())
    assert decoder.eos_id() not in ids
    assert decoder.decode(ids[1:].tolist()) == text


def test_a_long_prompt_is_refused_not_cut(pieces):
    with pytest.raises(InputError, match=r"\d+ tokens; the limit is 12"):
        tokenizer(pieces, max_tokens=12).encode(INSTRUCTION, STATE)


def test_a_tokenizer_that_does_not_fit_is_refused(pieces, tmp_path):
    with pytest.raises(InputError, match="330 tokens, but the model embeds only 100"):
        tokenizer(pieces, network=SMALL.model_copy(update={"vocabulary": 100}))
    (tmp_path / "text").write_text("not a model")
    with pytest.raises(InputError, match="not a SentencePiece model"):
        tokenizer(tmp_path / "text")


def test_words_ignore_case_accents_and_punctuation():
    words = WordTokenizer.fit([INSTRUCTION])
    assert words.encode("Put the_réd cube, on the PLATE!").tolist() == words.encode(INSTRUCTION).tolist()
    assert words.unknown_words("put the banana") == ["banana"]


@pytest.mark.parametrize(("text", "reason"), [(" _\n", "empty"), ("?!", "no words"), ("a" * 1001, "1001 characters")])
def test_an_unusable_instruction_is_named(text, reason):
    with pytest.raises(InputError, match=reason):
        WordTokenizer.fit([INSTRUCTION]).encode(text)


@pytest.mark.parametrize(("resize_filter", "antialias"), [("bilinear", True), ("bilinear-aliased", False)])
def test_resizing_is_openpis_or_lerobots(resize_filter, antialias):
    image = np.random.default_rng(0).integers(256, size=(478, 640, 3), dtype=np.uint8)
    square = fit_square(image, 224, resize_filter)
    planes = torch.tensor(image).permute(2, 0, 1)[None].float()
    expected = torch.nn.functional.interpolate(planes, (167, 224), mode="bilinear", antialias=antialias)
    assert np.abs(square[28:195] - expected[0].permute(1, 2, 0).numpy()).max() <= 1.1
    assert not square[:28].any()
    assert not square[195:].any()  # the odd row goes to the bottom


def test_a_vocabulary_that_is_not_text_is_refused(tmp_path):
    (path := tmp_path / "vocabulary.txt").write_bytes(b"put\n\x87")
    with pytest.raises(InputError, match=r"vocabulary\.txt is not UTF-8"):
        WordTokenizer.load(path)
