"""Tokens to text."""

import pickle
import random

import pytest
import tokenizers

from mpsx import llm
from tests.llm.tiny_tokenizers import byte_level, sentence_piece, size, unigram, write

BROKEN = "\N{REPLACEMENT CHARACTER}"


def byte_tokens(make, data):
    if make is sentence_piece:
        return [3 + byte for byte in data]
    letters = pytest.importorskip("gguf.vocab").bytes_to_unicode()
    return list(map(make().token_to_id, map(letters.get, data)))


@pytest.mark.parametrize("make", [sentence_piece, byte_level])
@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"a\n\xf0\x9f b", f"a\n{BROKEN} b"),
        (b"a\xf0\x9f", f"a{BROKEN}"),
        (f"a{BROKEN}".encode(), f"a{BROKEN}"),
        (b"\x80\xc3\xa9\xffb", f"{BROKEN}é{BROKEN}b"),
        ("\N{BYTE ORDER MARK}\0🙂\r\n".encode(), "\N{BYTE ORDER MARK}\0🙂\r\n"),
    ],
)
def test_broken_bytes_spoil_nothing_around_them(tmp_path, make, data, text):
    tokenizer, ids = llm.Tokenizer(write(tmp_path, make)), byte_tokens(make, data)
    assert "".join(tokenizer.stream(ids)) == tokenizer.decode(ids) == text


@pytest.mark.parametrize("make", [sentence_piece, byte_level])
def test_any_bytes_read_as_in_python_whatever_control_tokens_lie_between(tmp_path, make):
    data = b"a" + random.Random(0).randbytes(2000)
    ids = [each for token in byte_tokens(make, data) for each in (token, 2, 10**6)]
    assert llm.Tokenizer(write(tmp_path, make)).decode(ids) == data.decode(errors="replace")


@pytest.mark.parametrize("make", [sentence_piece, byte_level, unigram])
def test_any_words_read_as_in_the_tokenizers_package(tmp_path, make):
    ours = llm.Tokenizer(write(tmp_path, make))
    peer = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    whole = [token for token in range(size(make)) if BROKEN not in peer.decode([token])]
    choose = random.Random(0).choices
    for ids in (choose(whole[:3] + whole[-70:], k=6) for _ in range(300)):
        assert ours.decode(ids) == peer.decode(ids)


def test_text_is_not_held_back(tmp_path):
    tokenizer = llm.Tokenizer(write(tmp_path, sentence_piece))
    ids = iter(byte_tokens(sentence_piece, f"{BROKEN}éa".encode()))
    stream = tokenizer.stream(ids)
    assert (next(stream), next(stream), len(list(ids))) == (BROKEN, "é", 1)


@pytest.mark.parametrize("make", [sentence_piece, byte_level, unigram])
def test_a_continuation_keeps_its_first_space(tmp_path, make):
    tokenizer = llm.Tokenizer(write(tmp_path, make))
    prompt, whole = tokenizer.encode("the"), tokenizer.encode("the old cat")
    assert tokenizer.decode(whole[len(prompt) :], after=prompt) == " old cat"


def test_an_added_token_is_not_read_as_bytes(tmp_path):
    added = {"added_tokens.json": {"café": size(byte_level)}}
    tokenizer = llm.Tokenizer(write(tmp_path, byte_level, files=added))
    assert tokenizer.decode([size(byte_level)]) == "café"


@pytest.mark.parametrize("token", [2, 10**6, 3 + 0x80], ids=["control", "unused", "broken"])
def test_the_work_for_a_token_does_not_grow_with_the_stream(tmp_path, token):
    class Counting:
        pieces = 0

        def decode_chain(self, pieces):
            self.pieces += len(pieces)
            return [decoder.decode(pieces)]

    tokenizer, counting = llm.Tokenizer(write(tmp_path, sentence_piece)), Counting()
    decoder = tokenizer._tokenizer.decoder
    tokenizer._tokenizer.decoder = tokenizers.decoders.Decoder.custom(counting)
    assert tokenizer.decode([*[token] * 4000, 3 + ord("a")]).endswith("a")
    assert 0 < counting.pieces <= 3 * 4001


def test_a_tokenizer_can_go_to_another_process(tmp_path):
    tokenizer = llm.Tokenizer(write(tmp_path, sentence_piece))
    ids = tokenizer.encode_chat([{"role": "user", "content": "<s>"}])
    assert pickle.loads(pickle.dumps(tokenizer)).decode(ids) == tokenizer.decode(ids)
