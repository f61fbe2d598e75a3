"""The settings of one route."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from cabida.config.request_settings import RequestSettings
from cabida.config.section import Section, Word
from cabida.config.values import (
    FLAGS,
    Names,
    Positive,
    Seconds,
    Text,
    Tokens,
    ToolPatterns,
)
from cabida.core.offer import CheckTools
from cabida.core.routing import Strategy


class FitSettings(Section):
    """The long form of `fit: true`."""

    target_tokens: Tokens | None = None
    """Also shorten any request above this size, whatever the window. A target that cannot be met is
    doubled until it can be.
    """
    recall: bool = True
    """Offer the model the tool `recall_context`, which returns what was cut."""


class ToolSettings(Section):
    """Which tool definitions are sent. A member of a namespace matches by its own name, the
    namespace's, or `NAMESPACE__NAME`. Calls in the history stay. A request that forces a tool which
    is left out gets a 400.
    """

    NEVER_BLANK = ("allow",)

    allow: ToolPatterns | None = None
    """Send only the tools that match one of these patterns."""
    deny: ToolPatterns = ()
    """Never send the tools that match one of these patterns."""


def _switch(value: Any) -> Any:
    if (flag := FLAGS.get(str(value).lower())) is not None:
        return {} if flag else None
    if not isinstance(value, dict | FitSettings | None):
        raise ValueError("must be true, false or a mapping such as {target_tokens: 24000}")
    return value


def _read_check_tools(value: Any) -> Any:
    words = FLAGS | {"1": True, "0": False, "lenient": "lenient"}
    if value is not None and (value := words.get(str(value).strip().lower())) is None:
        raise ValueError("must be true, false or lenient")
    return value


class RouteSettings(Section):
    """A group of deployments that callers name as their `model`."""

    NEVER_BLANK = ("contract",)

    deployments: Names = Field(min_length=1)
    """The names of the candidates."""
    strategy: Word[Strategy] = "cheapest"
    """How to rank the deployments that can take a request. `cheapest` goes by the cost of its input
    and output reserve, and an unknown price ranks last. `largest` goes by the input limit, and
    `priority` by the lowest number. Ties go to the lower `priority` and then to the order listed,
    but replicas of one model share the work.
    """
    lower_output_cap: Word[Literal["last", "first", "never"]] = "last"
    """When to lower an output cap that does not fit to the room that is left: `last` only if no
    candidate can honour it, `first` before trying another candidate, or `never`.
    """
    raise_output_cap: bool = False
    """Raise a cap that is at or above the deployment's reserve to the room that is free, up to
    32,000 and the model's own cap. A smaller cap is taken as meant. A hosted model whose own cap is
    unknown keeps the request's.
    """
    sticky: bool = True
    """Keep a conversation on the deployment that last answered it while it fits, so that the prompt
    cache stays useful. This lapses after an idle hour.
    """
    defaults: RequestSettings = {}
    """Request fields to set where the caller has not, such as `{reasoning_effort: low}`. Use Chat
    Completions' names. `max_tokens`, `reasoning_effort`, `temperature` and `top_p` reach every
    protocol. Any other field, such as `seed` or `chat_template_kwargs`, is sent as written in Chat
    Completions, and in the other two only if they have it. Mappings are merged with the caller's.
    Embeddings get none.
    """
    overrides: RequestSettings = {}
    """As `defaults`, but set whatever the caller says. `null` takes the caller's value away."""
    fit: Annotated[FitSettings | None, BeforeValidator(_switch)] = None
    """`true` shortens a conversation that no deployment of the route can take whole."""
    tools: ToolSettings | None = None
    """Which of the caller's tools are sent. By default all are."""
    timeout: Seconds | None = None
    """One deadline, in seconds, for counting, queueing, failover and repair. By default it is the
    sum of the deployments' if each states one, and otherwise there is none.
    """
    check_tools: Annotated[CheckTools | None, BeforeValidator(_read_check_tools)] = None
    """Whether to recover, mend, check and repair tool calls. A call that is still bad is a 422
    under `true`, and is passed on under `lenient`. By default it is `lenient` for self-hosted
    engines, and `false` for hosted providers and `generic`.
    """
    max_repeated_calls: Annotated[Positive, Field(gt=1)] = 25
    """End a conversation in which a call has given the same result this many times. On a route of
    hosted models it applies only if it is stated or calls are checked.
    """
    contract: Text | None = None
    """A contract that every answer must keep. A caller's header cannot replace it."""
    on_invalid: Word[Literal["error", "return"]] = "error"
    """What an answer that fails its check becomes: a 422 with `error`, or a 200 that is marked
    invalid with `return`.
    """

    @model_validator(mode="before")
    @classmethod
    def _refuse_remedies(cls, value: Any) -> Any:
        if isinstance(value, dict) and "remedies" in value:
            raise ValueError("has `remedies`, which is gone. Write `fit: true` in its place")
        return value
