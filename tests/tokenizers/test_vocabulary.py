"""That each vocabulary is built as its publisher builds it."""

import hashlib
import io
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiktoken import Encoding
from tiktoken_ext import openai_public

from cabida.config.catalogue import find_vocabulary
from cabida.tokenizers import vocabularies
from cabida.tokenizers.gguf_vocabulary import read_sentencepiece
from cabida.tokenizers.published import FILES, VocabularyFile, find_copy
from tests.support.counting.counters import tokenizer
from tests.support.counting.texts import SAMPLES
from tests.support.models.vocabularies import BYTE, CONTROL, USER_DEFINED


@pytest.fixture(scope="module", params=["o200k_base", "cl100k_base"])
def tiktokens_own(request, vocabulary):
    """What tiktoken builds, when our copy of the file stands in for its download."""
    name = request.param
    vocabulary(name)

    def read(url, expected_hash):
        assert url == FILES[name][0].address
        assert hashlib.sha256(find_copy(name)[1]).hexdigest() == expected_hash
        return find_copy(name)[1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tiktoken.load.read_file_cached", read)
        return Encoding(**openai_public.ENCODING_CONSTRUCTORS[name]())


def test_long_texts_are_encoded_as_tiktoken_encodes_them(vocabulary, tiktokens_own):
    ours = vocabulary(tiktokens_own.name)

    assert ours.eot_token == tiktokens_own.eot_token
    for text in SAMPLES.values():
        assert ours.encode_ordinary(text) == tiktokens_own.encode_ordinary(text)


pieces = st.sampled_from([*" \n\r\t/.aAǅ1東\u0301", "  ", "'s", "'LL", "'Re", "'d", "1234", "Ab"])


@given(st.lists(st.lists(pieces, max_size=10).map("".join), min_size=30, max_size=30))
def test_words_are_split_where_tiktoken_splits_them(vocabulary, tiktokens_own, texts):
    for text in texts:
        ours = vocabulary(tiktokens_own.name).encode_ordinary(text)
        assert ours == tiktokens_own.encode_ordinary(text)


def test_the_extra_is_read_without_importing_its_native_module(vocabulary):
    vocabulary("cl100k_base")
    script = (
        "import sys; from cabida.tokenizers.vocabularies import load_copy\n"
        "print(load_copy('cl100k_base')('hello world'), 'bpe_openai' in sys.modules)"
    )

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(2, 2) False\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tokens"),
    [
        ("llama3", [3721, 3320, 5517, 2014]),
        ("llama4", [3080, 2640, 5516, 2543]),
        ("tekken", [3160, 3959, 6478, 4135]),
    ],
)
def test_counts_are_those_of_the_publishers_own_package(name, tokens):
    texts = [SAMPLES[kind] for kind in ("spanish", "chinese", "indented json", "whitespace")]

    assert [tokenizer(name)(text)[0] for text in texts] == tokens


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma3", "deepseek3", "qwen3", "tekken", "llama3"])
def test_any_text_is_counted_and_cutting_it_changes_next_to_nothing(name):
    text = "half \ud83d " + "".join(SAMPLES.values())

    tokens, most = tokenizer(name)(text)

    assert tokens - 10 < tokenizer(name).count(text) <= most < tokens + 10


def test_a_sentencepiece_file_is_read():
    from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

    model, text = io.BytesIO(), SAMPLES["spanish"][:400]
    SentencePieceTrainer.train(
        sentence_iterator=iter([text]), model_writer=model, vocab_size=60, model_type="bpe"
    )
    own = len(SentencePieceProcessor(model_proto=model.getvalue()).encode(text))

    built = vocabularies.build(
        "gemma3", VocabularyFile("sentencepiece", "", 0, ""), model.getvalue()
    )

    assert built(text) == (own, own)
    assert built(text + "\ud83d")[0] > own


@pytest.mark.parametrize(
    ("model", "named"),
    [
        ("gemini-2.0-flash-001", ("gemma3", False)),
        ("google/gemini-2.5-pro", ("gemma3", False)),
        ("models/gemini-3-flash-preview", ("gemma3", False)),
        ("gemini-3.1-pro-preview", ("gemma4", False)),
        ("gemini-3.5-flash", ("gemma4", False)),
        ("gemini-3.8-flash", ("gemma4", True)),
        ("gemini-flash-latest", ("gemma4", True)),
        ("deepseek-chat", ("deepseek3", False)),
        ("deepseek-ai/DeepSeek-R1", ("deepseek3", False)),
        ("deepseek-r1-distill-llama-70b", ("llama3", False)),
        ("llama-3.3-70b-versatile", ("llama3", False)),
        ("meta.llama3-1-8b-instruct-v1:0", ("llama3", False)),
        ("meta-llama/llama-4-scout-17b-16e-instruct", ("llama4", False)),
        ("mistral-large-latest", ("tekken", False)),
        ("qwen/qwen3-32b", ("qwen3", False)),
        ("openai/gpt-oss-120b", ("o200k_base", False)),
        *[
            (other, None)
            for other in ("gemini-1.5-pro", "mistral-large-2411", "qwen/qwen3.8-27b", "llama-2-70b")
        ],
        ("qwen3-embedding-8b", None),
    ],
)
def test_the_catalogue_names_a_models_vocabulary(model, named):
    assert find_vocabulary(model) == named
    assert named is None or named[0] in FILES


@pytest.mark.parametrize("prefixed", [True, False])
def test_a_sentencepiece_model_gives_each_tokens_type(prefixed):
    from sentencepiece import SentencePieceTrainer

    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(["one two three"] * 9),
        model_writer=model,
        model_type="bpe",
        vocab_size=275,
        byte_fallback=True,
        add_dummy_prefix=prefixed,
        user_defined_symbols=["<b>", "\n"],
    )

    read = read_sentencepiece(model.getvalue())

    assert read.of_type(USER_DEFINED) == ["<b>", "\n"]
    assert (read.of_type(CONTROL), len(read.of_type(BYTE))) == (["<s>", "</s>"], 256)
    assert read.add_space_prefix == prefixed
    assert read_sentencepiece(model.getvalue()[:100]) is None
