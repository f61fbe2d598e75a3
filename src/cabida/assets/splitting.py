"""The patterns by which vocabularies split a text into words, which their files do not hold."""

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _words(digits: str) -> str:
    return rf"{_SUFFIX}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(suffix: str, digits: str) -> str:
    return (
        rf"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}|{digits}"
        rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
    )


O200K = _cased_words(_SUFFIX + "?", r"\p{N}{1,3}")
CL100K = (
    rf"{_SUFFIX}|{_LEAD}+\p{{L}}++|\p{{N}}{{1,3}}+| ?[^\s\p{{L}}\p{{N}}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
LLAMA3_NAMES = ("llama3", "llama-v3", "llama-bpe", "falcon3", "pixtral", "lfm2")
BY_GGUF_NAME: dict[str, tuple[str, ...]] = {
    name: patterns
    for names, patterns in (
        (("gpt-2", "phi-2", "mpt", "olmo"), (_GPT2,)),
        (("smollm", "starcoder", "refact", "command-r", "exaone"), (r"\p{N}", _GPT2)),
        ((*LLAMA3_NAMES, "dbrx", "smaug-bpe", "glm4", "chatglm-bpe"), (_words(r"\p{N}{1,3}"),)),
        (("qwen2", "deepseek-r1-qwen", "stablelm2", "qwen35"), (_words(r"\p{N}"),)),
        (("gpt-4o", "llama4"), (O200K,)),
        (("tekken",), (_cased_words("", r"\p{N}"),)),
    )
    for name in names
}
