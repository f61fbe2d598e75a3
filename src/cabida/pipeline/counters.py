"""Load the counter that suits a deployment, once."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from cabida.config.loading import read_text
from cabida.config.presets import Habits
from cabida.core.count import Counter
from cabida.core.errors import CabidaError, ConfigError
from cabida.pipeline.deployment import Deployment
from cabida.upstream import remote_counts

if TYPE_CHECKING:
    from tiktoken import Encoding

    from cabida.counting.hosted import FamilyName
    from cabida.counting.templated import ModelFiles

T = TypeVar("T")
DEFAULT_IMAGE_TOKENS = 1024
RETRY_SECONDS = 10
TIKTOKEN_VOCABULARIES = ("o200k_base", "cl100k_base")
_FAMILIES: dict[str, FamilyName] = {"anthropic": "claude", "deepseek": "large-vocabulary"}

_loads: WeakKeyDictionary[Deployment, dict[str, tuple[object, float, asyncio.Future[Any]]]] = (
    WeakKeyDictionary()
)


def has_template(deployment: Deployment) -> bool:
    return deployment.settings.tokenizer not in (None, *TIKTOKEN_VOCABULARIES)


def image_tokens(deployment: Deployment) -> int:
    return deployment.settings.image_tokens or DEFAULT_IMAGE_TOKENS


async def local_counter(deployment: Deployment, *, offline: bool) -> Counter:
    facts = deployment.engine_facts
    basis = (deployment.model, facts.template, facts.special_tokens)
    return await _once(
        deployment, "counter", basis, lambda: asyncio.to_thread(_load, deployment, offline)
    )


async def ollama_files(deployment: Deployment) -> ModelFiles:
    async def load() -> ModelFiles:
        from cabida.assets.gguf_vocabulary import tokenizer_from_gguf
        from cabida.assets.tokenizers import release_memory

        info = await remote_counts.ollama_vocabulary(deployment.endpoint, deployment.model)
        files = await asyncio.to_thread(tokenizer_from_gguf, info)
        del info
        release_memory()
        return files

    return await _once(deployment, "vocabulary", deployment.serving, load)


async def _once(
    deployment: Deployment, what: str, basis: object, load: Callable[[], Awaitable[T]]
) -> T:
    """Load again only when `basis` changes, or some time after a failure."""
    loads = _loads.get(deployment) or _loads.setdefault(deployment, {})
    known, began, task = loads.get(what) or (None, 0.0, None)
    failed = task is not None and task.done() and (task.cancelled() or task.exception())
    if task is None or known != basis or (failed and time.monotonic() - began > RETRY_SECONDS):
        task = asyncio.ensure_future(load())
        loads[what] = basis, time.monotonic(), task
    try:
        loaded: T = task.result() if task.done() else await asyncio.shield(task)
    except CabidaError as error:
        # Every caller gets an error of its own, since each is stamped with a request's id.
        raise ConfigError(f"Deployment {deployment.name!r}: {error.message}") from None
    return loaded


def _load(deployment: Deployment, offline: bool) -> Counter:
    settings, facts = deployment.settings, deployment.engine_facts
    if has_template(deployment):
        stated = settings.chat_template and read_text(Path(settings.chat_template))
        return _template_counter(
            str(settings.tokenizer),
            deployment.preset.habits,
            stated or facts.template,
            tuple(facts.special_tokens.items()),
            image_tokens(deployment),
        )

    from cabida.counting.hosted import encoding_name, hosted_counter

    encoding = None
    implied = None if deployment.preset.self_hosted else encoding_name(deployment.model)
    if vocabulary := settings.tokenizer or implied:
        encoding = _encoding(vocabulary, not offline)
    return hosted_counter(
        deployment.model,
        encoding,
        image_tokens=settings.image_tokens,
        family=_FAMILIES.get(settings.engine),
        adds_tool_paragraph=settings.engine != "openrouter",
    )


@lru_cache
def _encoding(name: str, download: bool) -> Encoding | None:
    from cabida.assets.tiktoken_vocabulary import load_encoding

    return load_encoding(name, download=download)


@lru_cache
def _model_files(source: str) -> ModelFiles:
    from cabida.assets.tokenizers import load_tokenizer

    return load_tokenizer(source)


@lru_cache(maxsize=64)
def _template_counter(
    tokenizer: str,
    habits: Habits,
    template: str | None,
    special_tokens: tuple[tuple[str, str], ...],
    allowance: int,
) -> Counter:
    """Deployments of one model share a counter, and so its caches."""
    from cabida.assets.tokenizers import release_memory
    from cabida.counting import templated

    renderers: dict[Habits, type[templated.Renderer]] = {
        "llama.cpp": templated.LlamaCppRenderer,
        "vllm": templated.VllmRenderer,
        "transformers": templated.TransformersRenderer,
    }
    counter = templated.TemplateCounter(
        _model_files(tokenizer),
        renderer=renderers[habits],
        template=template,
        special_tokens=dict(special_tokens) or None,
        image_tokens=allowance,
    )
    release_memory()
    return counter
