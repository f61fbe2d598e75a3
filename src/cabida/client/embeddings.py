"""Embed any number of texts, in requests of a size that providers take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from cabida.core.errors import InvalidRequest
from cabida.core.refusal import rejection
from cabida.core.reply import byte_length
from cabida.core.routing import OVERFLOW_CAUSES
from cabida.pipeline.call import Call
from cabida.pipeline.runner import Pipeline
from cabida.wire.embeddings import MAX_INPUTS
from cabida.wire.fields import present

MAX_BATCH_BYTES = 300_000
"""OpenAI takes this many tokens in a request, and no token is shorter than a byte."""


@dataclass(frozen=True)
class Embeddings:
    """What `embed` gives."""

    vectors: list[list[float]] = field(repr=False)
    """One for each text, in order."""
    input_tokens: int
    """The size of all the texts."""
    cost_usd: float | None
    """None where no price is known."""


class _Vector(msgspec.Struct):
    embedding: list[float]


class _Vectors(msgspec.Struct):
    data: list[_Vector]


async def embed_texts(
    pipeline: Pipeline, texts: Sequence[str], model: str | None, dimensions: int | None
) -> Embeddings:
    if not all(isinstance(text, str) for text in texts):
        raise InvalidRequest("embed takes a text, or a list of texts.")
    calls = {
        first: Call(
            body={"input": batch} | present(dimensions=dimensions), model=model, embeddings=True
        )
        for first, batch in _divide(texts)
    }
    # A late rejection would lose the vectors that were paid for before it.
    for first, call in list(calls.items())[1:]:
        plan = await pipeline.plan(call)
        if all(verdict.cause in OVERFLOW_CAUSES for verdict in plan.candidates):
            error = rejection(plan)
            error.message += f" Here input[0] is texts[{first}]. Nothing was sent."
            raise error
    vectors: list[list[float]] = []
    tokens, costs = 0, []
    for call in calls.values():
        result = await pipeline.run(call)
        vectors += (
            each.embedding for each in msgspec.json.decode(result._content, type=_Vectors).data
        )
        tokens += (result.usage and result.usage.input_tokens) or result.verdict.input_tokens or 0
        costs.append(result.cost_usd)
    return Embeddings(vectors, tokens, None if None in costs else sum(filter(None, costs)))


def _divide(texts: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Give each batch with the index of its first text."""
    first = size = 0
    for at, text in enumerate(texts):
        size += byte_length(text)
        if at > first and (at - first == MAX_INPUTS or size > MAX_BATCH_BYTES):
            yield first, list(texts[first:at])
            first, size = at, byte_length(text)
    if texts:
        yield first, list(texts[first:])
