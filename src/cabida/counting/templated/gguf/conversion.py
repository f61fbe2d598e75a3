"""What llama.cpp would run, worked out from the files that a model publishes.

They are taken to have gone through llama.cpp's converter unchanged. An offline count is exact as
follows, by what `tokenizer` names:

- The GGUF file, of which only the header is read: For SentencePiece, Gemma 4, and every
  pre-tokenizer of build 9222 but `afmoe`, `sarvam-moe`, `superbpe` and `tiny_aya`.
- A byte-level `tokenizer.json`: If it splits as GPT-2, StarCoder, Llama 3, Qwen 2 or 3.5, o200k,
  Tekken or DeepSeek V3 does. Not for one that splits as Llama 3 and keeps whole words of another
  vocabulary.
- SentencePiece with its `tokenizer.model`: Unless its special tokens strip blanks, as Phi-3's do.
- SentencePiece in `tokenizer.json` alone: Never, since that has no scores.
"""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from cabida.core.conversation import Json
from cabida.counting.templated import cuts
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.gguf import llama_cpp, margins, pretokenizers
from cabida.counting.templated.gguf import vocabulary as parts
from cabida.counting.templated.tokenizer import TokenizerOutline

_LLAMA3_TOKENS = 128_000
_UNRECOGNISED = (
    "llama.cpp splits this vocabulary by a rule that tokenizer.json does not show. "
    "Set `tokenizer` to the GGUF file to count exactly."
)
_NO_SCORES = (
    "llama.cpp merges a SentencePiece vocabulary by scores, which tokenizer.json lacks. "
    "Put tokenizer.model beside it, or set `tokenizer` to the GGUF file, to count exactly."
)
_STRIPPING = (
    "llama.cpp drops the blanks after this model's special tokens or keeps them, by the name in "
    "its GGUF file. Set `tokenizer` to that file to count exactly."
)


def from_tokenizer_json(files: ModelFiles, config: Json) -> ModelFiles:
    """Convert a tokenizer.json as llama.cpp does, which keeps the merges and little else."""
    outline = files.tokenizer.outline()
    if outline.model.type not in ("BPE", None) or not outline.model.vocab:
        return replace(files, caveat=_UNRECOGNISED)
    ids = msgspec.json.decode(outline.model.vocab)
    if not isinstance(ids, dict):
        return replace(files, caveat=_UNRECOGNISED)
    size = len(ids)
    stated = {_spell_token(token): token.id for token in outline.added_tokens}
    specials = llama_cpp.with_endings(stated, ids)
    changes: Json = {}
    flagged = any(
        token.lstrip or token.rstrip or token.single_word or token.content not in specials
        for token in outline.added_tokens
    )
    if flagged or specials != stated.keys() or not files.tokenizer.byte_level:
        changes["added_tokens"] = parts.added_tokens(specials, ids | stated)
    if not files.tokenizer.byte_level:
        return _convert_without_scores(files, config, outline, changes)
    if files.tokenizer.normalizers:
        changes["normalizer"] = None
    published = tuple(_list_patterns(outline))
    name = pretokenizers.BY_PUBLISHED.get(published)
    skips_merges = outline.model.ignore_merges
    if name == "smaug-bpe" and size == _LLAMA3_TOKENS:
        # The converter tells Llama 3 from the models that borrow its vocabulary by their BOS.
        name = "llama-bpe" if files.adds_bos else name
    elif name == "smaug-bpe" and skips_merges:
        name = None  # Some such models keep whole words in llama.cpp, and some do not.
    if name is None:
        tokenizer = files.tokenizer.variant(**changes, model={"ignore_merges": False})
        tokenizer = tokenizer.with_margin(margins.unknown_splitting)
        return replace(files, tokenizer=tokenizer, caveat=_UNRECOGNISED)
    rules = pretokenizers.BY_NAME[name]
    if rules.patterns != published:
        changes["pre_tokenizer"] = parts.split_by(rules.patterns)
    if rules.skips_merges != skips_merges:
        changes["model"] = {"ignore_merges": rules.skips_merges}
    margin = margins.rarities(rules.patterns, llama_cpp.find_ambiguous(specials, ids))
    return replace(
        files,
        tokenizer=files.tokenizer.variant(**changes).with_margin(margin),
        adds_bos=files.adds_bos or (rules.adds_bos and config.get("add_bos_token") is None),
    )


def from_sentencepiece(
    vocabulary: parts.GgufVocabulary, added: list[cuts.AddedToken], config: Json
) -> ModelFiles:
    """Convert tokenizer.model's vocabulary, with the tokens that the model adds to it."""
    entries = dict(
        enumerate(
            zip(
                vocabulary.tokens, vocabulary.scores or (), vocabulary.token_type or (), strict=True
            )
        )
    )
    entries |= {token.id: (_spell_token(token), -1000.0, parts.CONTROL) for token in added}
    vocabulary.tokens, vocabulary.scores, vocabulary.token_type = map(
        list, zip(*entries.values(), strict=True)
    )
    for field, key in (
        ("add_space_prefix", "add_prefix_space"),
        ("add_bos_token", "add_bos_token"),
        ("add_eos_token", "add_eos_token"),
    ):
        if isinstance(config.get(key), bool):
            setattr(vocabulary, field, config[key])
    files = llama_cpp.as_llama_cpp(vocabulary)
    return replace(files, caveat=_STRIPPING) if any(token.rstrip for token in added) else files


def _convert_without_scores(
    files: ModelFiles, config: Json, outline: TokenizerOutline, changes: Json
) -> ModelFiles:
    """Approximate a SentencePiece vocabulary, using the published merges in place of scores."""
    if not outline.model.byte_fallback:
        return replace(files, caveat=_UNRECOGNISED)
    steps = [*cuts.steps(outline.normalizer), *cuts.steps(outline.pre_tokenizer)]
    prefixed = any(step.get("type") in ("Prepend", "Metaspace") for step in steps)
    spaces = parts.define_space_marks(
        prefix=prefixed and config.get("add_prefix_space") is not False
    )
    tokenizer = files.tokenizer.variant(**changes, normalizer=spaces, pre_tokenizer=None)
    adds_bos = config.get("add_bos_token") is not False
    tokenizer = tokenizer.with_margin(margins.unknown_scores)
    return replace(files, tokenizer=tokenizer, adds_bos=adds_bos, caveat=_NO_SCORES)


def _spell_token(token: cuts.AddedToken) -> str:
    """Spell an added token as the converter does: with plain spaces, unless it is a control."""
    control = token.special or token.content.startswith(("<|", "<｜"))
    return token.content if control else token.content.replace(parts.SPACE, " ")


def _list_patterns(outline: TokenizerOutline) -> Iterator[str]:
    """Yield the published pre-tokenizer's patterns. A step with no pattern gives its name."""
    for step in cuts.steps(outline.pre_tokenizer):
        kind = step.get("type")
        keeps = (step.get("behavior"), bool(step.get("invert")))
        if kind == "Split" and keeps in (("Isolated", False), ("Removed", True)):
            yield step["pattern"].get("Regex", kind)
        elif kind == "Digits" and step.get("individual_digits"):
            yield pretokenizers.DIGIT
        elif kind == "ByteLevel" and not step.get("add_prefix_space"):
            yield from [pretokenizers.GPT2] * step.get("use_regex", True)
        elif kind != "Sequence":
            yield str(kind)
