"""Find how a deployment's model writes calls, from its chat template."""

from asyncio import to_thread
from functools import partial
from pathlib import Path

from cabida.background import once
from cabida.config.loader import read_text
from cabida.fleet.deployment import Deployment
from cabida.fleet.snapshot import Snapshot
from cabida.toolcalls.derivation import derive_from_template
from cabida.toolcalls.dialects import Dialect
from cabida.toolcalls.grammar import compile_grammar


async def find_dialect(deployment: Deployment, snapshot: Snapshot) -> Dialect | None:
    """Give None where there is no template. The common dialects remain."""
    facts = snapshot.facts
    recipe = ("dialect", deployment.setup, facts.template, facts.special_tokens, snapshot.serving)
    try:
        [dialect] = await once(recipe, partial(_load_dialect, deployment, snapshot))
    except Exception:
        # No template may cost a request. Counting needs the same files, and says what is wrong.
        return None
    return dialect


async def _load_dialect(deployment: Deployment, snapshot: Snapshot) -> list[Dialect | None]:
    """The list is there because `once` takes None for a failure."""
    settings = deployment.settings
    template = snapshot.facts.template
    tokens = dict(snapshot.facts.special_tokens)
    if settings.chat_template:
        template = await to_thread(read_text, Path(settings.chat_template))
    if not template and deployment.has_template:
        from cabida.tokenizers.loader import load_tokenizer

        source = str(settings.tokenizer)
        files = await once(source, lambda: to_thread(load_tokenizer, source))
        template = files.templates.get("tool_use") or files.templates.get("default")
        tokens = {**files.special_tokens, **tokens}
    return [await to_thread(_prepare_dialect, template, tokens)]


def _prepare_dialect(template: str | None, tokens: dict[str, str]) -> Dialect | None:
    dialect = derive_from_template(template, tokens) if template else None
    # Else the first stream would compile it on the loop.
    compile_grammar(dialect)
    return dialect
