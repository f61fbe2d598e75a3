"""A GGUF vocabulary as llama.cpp runs it, alone or inside Ollama."""

from collections.abc import Collection, Container
from dataclasses import replace

from cabida.core.conversation import Json
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.gguf import margins, pretokenizers
from cabida.counting.templated.gguf import vocabulary as parts
from cabida.counting.templated.gguf.vocabulary import CONTROL, UNKNOWN, USER_DEFINED, GgufVocabulary

OLDER_ENDINGS = (
    *("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|return|>", "<|call|>", "<EOT>"),
    *("_<EOT>", "<|endoftext|>", "<|end_of_text|>", "<end_of_turn>", "<end_of_utterance>"),
    *("<|channel|>", "<|message|>", "<|start|>", "<|constrain|>", "<｜end▁of▁sentence｜>"),
)
"""Special whatever the file says of them, in the llama.cpp that Ollama 0.24 has inside it."""
ENDINGS = (
    *OLDER_ENDINGS,
    *("</s>", "<eos>", "[EOT]", "[EOS]", "<|flush|>", "<|calls|>", "<turn|>", "<|tool_response>"),
)
_INFILL = (
    *(f"<{name}>" for name in ("PRE", "SUF", "MID", "PAD", "REPO", "reponame", "|repo_name|")),
    *(
        form.format(part)
        for form in ("<|fim_{}|>", "<fim-{}>", "<fim_{}>", "<|code_{}|>", "<|{}|>")
        for part in ("prefix", "suffix", "middle", "pad", "repo")
    ),
    *("[PAD]", "<|file_sep|>"),
)
"""Made special only if the file names no other token for the purpose."""
_UNCOMPARED = "The {} tokenizer has not been compared with the engine's, and may differ."
_TIED = "The vocabulary's scores leave the order of its merges open."


def as_llama_cpp(vocabulary: GgufVocabulary, endings: Collection[str] = ENDINGS) -> ModelFiles:
    """Build the tokenizer that llama.cpp would. This blocks for a second or more."""
    if vocabulary.model == "bert":
        tokenizer = parts.build(_define_wordpiece(vocabulary))
        files = vocabulary.files(tokenizer, adds_bos=True, caveat=_UNCOMPARED.format("WordPiece"))
        return replace(files, adds_bos=True, adds_eos=True)
    ids = vocabulary.ids()
    specials = with_endings(vocabulary.of_type(UNKNOWN, CONTROL, USER_DEFINED), ids, endings)
    stripping = set()
    if any(name in vocabulary.name.lower() for name in ("phi-3", "phi3")):
        stripping = specials - {"<unk>", "<s>", "<|endoftext|>"}
    odd = find_ambiguous(specials, ids)
    definition: Json = {"added_tokens": parts.added_tokens(specials, ids, stripping)}
    model: Json = {"type": "BPE", "vocab": ids}
    caveat = None
    rules = pretokenizers.Splitting((), adds_bos=True)
    if vocabulary.model == "llama" and vocabulary.scores:
        model["merges"], settled = parts.derive_merges(vocabulary, ids, specials)
        definition["normalizer"] = parts.define_space_marks(prefix=vocabulary.add_space_prefix)
        caveat = None if settled else _TIED
    elif not vocabulary.merges:
        raise parts.unusable(f"its kind, {vocabulary.model!r}, comes with no merges")
    elif vocabulary.model == "gemma4" or vocabulary.pre in ("gemma4", "sarvam-moe"):
        model["merges"] = parts.parse_merges(vocabulary.merges, ids)
        definition["normalizer"] = parts.define_space_marks(prefix=False)
        definition["pre_tokenizer"] = parts.split_by([r"\n+"], byte_level=False)
        if vocabulary.pre == "sarvam-moe":
            rules = pretokenizers.Splitting((), compared=False)
        else:
            vocabulary.add_bos_token = True
    else:
        rules = pretokenizers.BY_NAME.get(vocabulary.pre, pretokenizers.UNKNOWN)
        rules = rules if vocabulary.model == "gpt2" else pretokenizers.UNKNOWN
        model["merges"] = parts.parse_merges(vocabulary.merges, ids)
        definition["pre_tokenizer"] = parts.split_by(rules.patterns)
    if not rules.patterns:
        odd += parts.find_unspellable(vocabulary, ids)
    model |= {"byte_fallback": not rules.patterns, "ignore_merges": rules.skips_merges}
    tokenizer = parts.build(definition | {"model": model})
    margin = margins.rarities(rules.patterns, odd, strips=bool(stripping))
    if not rules.compared:
        caveat = _UNCOMPARED.format(vocabulary.pre)
        margin = margins.unknown_splitting
    elif caveat == _TIED:
        margin = margins.unknown_scores
    return vocabulary.files(tokenizer.with_margin(margin), adds_bos=rules.adds_bos, caveat=caveat)


def with_endings(
    stated: Collection[str], tokens: Container[str], endings: Collection[str] = ENDINGS
) -> set[str]:
    specials = {*stated, *(token for token in endings if token in tokens)}
    if "<|tool_response>" in specials and "</s>" in endings:
        specials.discard("</s>")  # In Gemma 4 it closes an HTML tag.
    return specials


def find_ambiguous(specials: Collection[str], tokens: Container[str]) -> list[str]:
    """List the spellings that may or may not be read as special tokens."""
    infill = (token for token in _INFILL if token in tokens and token not in specials)
    return [*infill, *margins.overlaps(specials)]


def _define_wordpiece(vocabulary: GgufVocabulary) -> Json:
    """Define a WordPiece tokenizer. GGUF marks a word's first piece, and tokenizers the rest."""
    special = set(vocabulary.of_type(UNKNOWN, CONTROL))
    ids = {
        token if token in special else token[1:] if token.startswith("▁") else f"##{token}": index
        for index, token in enumerate(vocabulary.tokens)
    }
    pieces = {
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 2**20,
    }
    cleaning = dict.fromkeys(("clean_text", "handle_chinese_chars", "lowercase"), True)
    return {
        "normalizer": {"type": "BertNormalizer", "strip_accents": True, **cleaning},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "vocab": {"[UNK]": len(ids)} | ids, **pieces},
    }
