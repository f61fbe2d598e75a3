"""Counters by the name of an engine or provider, for tests, benchmarks and the refit."""

from functools import cache

from cabida.assets.tiktoken_vocabulary import load_encoding
from cabida.counting.hosted import encoding_name, hosted_counter
from cabida.engines import ENGINES, GENERIC

RENDERERS = {name: engine.renderer() for name, engine in ENGINES.items()}


@cache
def encoding(name):
    """One of OpenAI's vocabularies, which a measurement must not silently go without."""
    if found := load_encoding(name, download=False):
        return found
    raise LookupError(f"{name} is not at hand; install the `offline` extra")


def hosted(model, provider="generic", **options):
    name = encoding_name(model)
    engine = ENGINES.get(provider, GENERIC)
    habits = {"family": engine.family, "adds_tool_paragraph": engine.adds_tool_paragraph}
    return hosted_counter(model, name and encoding(name), **habits | options)
