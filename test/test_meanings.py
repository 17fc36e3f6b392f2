"""The shipped model's guesses at words that it never learnt, with the real text encoder."""

import pytest

from airvla_ros.spec.bundle import Bundle
from airvla_ros.transforms import meanings
from airvla_ros.transforms.prompt import load_tokenizer


@pytest.fixture(scope="module")
def tokenizer():
    try:
        meanings.encoder_files(download=False)
    except FileNotFoundError:
        pytest.skip("the text encoder is not here; `airvla fetch` downloads it")
    return load_tokenizer(Bundle.open("nano"))


@pytest.mark.parametrize(("word", "use"), [("smoothie", "drink"), ("pastry", "eat"), ("detergent", "clean")])
def test_a_new_word_is_read_as_its_use(tokenizer, word, use):
    assert list(tokenizer.encode(f"put the {word} on the plate")) == list(
        tokenizer.encode(f"put the {use} on the plate")
    )


@pytest.mark.parametrize(
    ("instruction", "word"),
    [
        ("never put the apple on the plate", "never"),
        ("juggle the duck", "juggle"),
        ("close the drawer", "close"),
        ("put the pink one on the plate", "pink"),
        ("put the hammer in the box", "hammer"),
        ("put the apple under the plate", "under"),
        ("put the smoothie cube on the plate", "smoothie"),
    ],
)
def test_other_new_words_are_refused(tokenizer, instruction, word):
    assert tokenizer.unknown_words(instruction) == [word]


def test_without_the_encoder_new_words_are_refused_and_known_ones_work(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    meanings._encoder.cache_clear()
    tokenizer = load_tokenizer(Bundle.open("nano"))
    assert tokenizer.unknown_words("put the drink on the plate") == []
    assert not caplog.text
    assert tokenizer.unknown_words("put the smoothie on the plate") == ["smoothie"]
    assert "airvla fetch" in caplog.text
    monkeypatch.setattr(meanings, "encoder_files", lambda download: pytest.fail("it looked for the encoder again"))
    assert tokenizer.unknown_words("put the pastry on the plate") == ["pastry"]
    assert not list(tmp_path.rglob("*.onnx"))
