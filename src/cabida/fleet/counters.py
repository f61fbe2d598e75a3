"""Load the counter that suits a deployment."""

from asyncio import to_thread
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from cabida.background import once
from cabida.config import catalogue
from cabida.config.deployment_settings import DeploymentSettings
from cabida.config.loader import read_text
from cabida.core.count import Counter, Method
from cabida.engines import Engine
from cabida.fleet.snapshot import Snapshot

if TYPE_CHECKING:
    from cabida.counting.hosted.counter import HostedCounter
    from cabida.tokenizers.ctok_counter import CtokCounter

DEFAULT_IMAGE_TOKENS = 1024
TIKTOKEN_VOCABULARIES = ("o200k_base", "cl100k_base")


async def template_counter(
    settings: DeploymentSettings, engine: Engine, snapshot: Snapshot
) -> Counter:
    """Deployments of one model share a counter, and so its caches."""
    from cabida.counting.templated.counter import TemplateCounter
    from cabida.tokenizers.loader import load_tokenizer, release_memory

    source, facts, renderer = str(settings.tokenizer), snapshot.facts, engine.renderer()
    template = read_text(Path(settings.chat_template)) if settings.chat_template else facts.template
    allowance = settings.image_tokens or DEFAULT_IMAGE_TOKENS
    files = await once(source, lambda: to_thread(load_tokenizer, source))

    def build() -> Counter:
        counter = TemplateCounter(
            files,
            renderer=renderer,
            template=template,
            special_tokens=dict(facts.special_tokens) or None,
            image_tokens=allowance,
        )
        release_memory()
        return counter

    recipe = (source, renderer, template, facts.special_tokens, allowance)
    return await once(recipe, lambda: to_thread(build))


def ctok_counter_for(counter: "HostedCounter", engine: Engine) -> "CtokCounter | None":
    from cabida.tokenizers.ctok_counter import CtokCounter, is_installed

    # A local model may answer to Claude's name, for an agent's sake.
    version = None if engine.self_hosted else counter.ctok_version
    return CtokCounter(counter, version) if version and is_installed() else None


async def text_measure(
    settings: DeploymentSettings, engine: Engine, snapshot: Snapshot
) -> tuple[Callable[[str], tuple[int, int]], Method]:
    """For bare text, as it is embedded: its tokens and their bound, and how they were found."""
    from cabida.tokenizers.loader import load_tokenizer

    if (source := settings.tokenizer) and source not in TIKTOKEN_VOCABULARIES:
        files = await once(source, lambda: to_thread(load_tokenizer, source))
        load = engine.renderer().adapt_files
        return (await once((source, load), lambda: to_thread(load, files))).input_size, "template"
    counter = await estimating_counter(settings, engine, snapshot, download=True)
    return counter.measure, counter.method


async def estimating_counter(
    settings: DeploymentSettings, engine: Engine, snapshot: Snapshot, *, download: bool
) -> "HostedCounter":
    from cabida.counting.hosted.counter import hosted_counter
    from cabida.counting.hosted.names import encoding_name
    from cabida.tokenizers.vocabularies import obtain
    from cabida.wire.framing import get_framing

    name, listed = settings.tokenizer, None
    if not (name or engine.self_hosted or (name := encoding_name(snapshot.model))):
        listed = catalogue.find_vocabulary(snapshot.model)
        name = listed[0] if listed else None
    return hosted_counter(
        snapshot.model,
        await obtain(name, download=download) if name else None,
        get_framing=get_framing,
        vocabulary=listed,
        image_tokens=settings.image_tokens,
        family=engine.family,
        adds_tool_paragraph=engine.adds_tool_paragraph,
    )


def has_come(vocabulary: str, *, download: bool) -> bool:
    from cabida.tokenizers import vocabularies

    return vocabularies.has_arrived(vocabulary, download=download)
