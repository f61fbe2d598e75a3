"""Any Chat Completions server. Every other engine says only how it differs from this one."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from msgspec import Struct

from cabida.core.conversation import Api, Json, OutputFormat, Request
from cabida.core.count import Count
from cabida.core.errors import ConfigError
from cabida.core.failure import Failure, unreachable
from cabida.engines.quirks import claude, history, settings, tools
from cabida.engines.quirks.calls import rewrite_call_ids
from cabida.engines.quirks.profile import Profile
from cabida.engines.quirks.reasoning import (
    add_blank_reasoning,
    drop_unissued_items,
    drop_unsigned_thinking,
    flatten_thinking_blocks,
)
from cabida.engines.quirks.roles import STRICT_ORDER, developer_to_system
from cabida.engines.quirks.transforms import Target, Transform, apply_transforms
from cabida.wire.body_edits import without
from cabida.wire.follow_ups import join_follow_up
from cabida.wire.tools import narrow_tools

if TYPE_CHECKING:
    from cabida.counting.templated.engine import Renderer
    from cabida.upstream.credentials import Token
    from cabida.upstream.endpoint import Endpoint

PLAIN_NAMES = r"[^/]+"
PLACE_NAMES = {
    "region": (r"[a-z0-9][a-z0-9-]*", "us-east-1"),
    "project": (r"[A-Za-z0-9][A-Za-z0-9_.:-]*", "my-project"),
}
"""A pattern and an example of each. They become part of an address."""
USUAL_TRANSFORMS = (
    developer_to_system,
    settings.effort,
    settings.refuse_forced_tools,
    settings.refuse_stop_sequences,
)
"""What a hosted Chat provider needs, unless it is OpenAI."""
_OWN_IDS = rewrite_call_ids(None)
# The counting route refuses fields that do not shape the prompt.
COUNTED_BY_MESSAGES = (
    *("messages", "system", "tools", "tool_choice", "thinking"),
    *("output_config", "context_management", "mcp_servers"),
)


class Facts(Struct, frozen=True, kw_only=True):
    """What a server says of the model that it serves."""

    model: str | None = None
    served_window: int | None = None
    trained_window: int | None = None
    template: str | None = None
    special_tokens: tuple[tuple[str, str], ...] = ()
    slots: int = 1
    tools: bool | None = None
    images: bool | None = None
    embeds: bool = False
    revision: str | None = None
    """Changes when the weights behind the same name change."""
    max_output_tokens: int | None = None
    efforts: tuple[str, ...] | None = None
    schemas: bool | None = None


class Place(Struct, frozen=True):
    """Where a deployment says that it is."""

    base_url: str | None = None
    region: str | None = None
    project: str | None = None

    def named(self, setting: str, *variables: str) -> str:
        """The region or project, from the setting or else from the first variable that is set."""
        pattern, example = PLACE_NAMES[setting]
        name = getattr(self, setting) or from_environment(*variables)
        if not name or not re.fullmatch(pattern, name):
            raise ConfigError(
                f"needs a {setting}, such as {example}: "
                f"state `{setting}`, or set {' or '.join(variables)}."
            )
        return name


class SignIn(Struct, frozen=True, kw_only=True):
    """How a cloud's own library gets a token."""

    fetch: Callable[[], Token]
    library: str
    modules: tuple[str, ...]
    extra: str
    advice: str
    optional: bool = False
    """Without the library or an identity, a request goes with no key."""


class CountRequest(Struct, frozen=True):
    """A request to be counted by its upstream, and how to ask."""

    request: Request
    endpoint: Endpoint
    headers: Mapping[str, str]
    model: str
    serving: str | None
    size: int
    image_tokens: int

    async def total(self, path: str, fields: tuple[str, ...], answer: str, **added: Any) -> int:
        """Post these fields of the request, and read a number from the reply."""
        body = self.request.body
        question = {"model": self.model} | {name: body[name] for name in fields if name in body}
        question |= added
        return int(
            field(await self.endpoint.ask(path, question, headers=self.headers), int, answer)
        )


class Engine:
    name = "generic"
    telemetry_name: str | None = None
    """Its name in OpenTelemetry's conventions, where that differs."""

    # Where it is, and how it is recognised.
    base_url: str | None = None
    other_base_urls: tuple[str, ...] = ()
    """Tried in turn where no `base_url` is stated, until one gives the `fingerprint`."""
    bare_path = "/v1"
    """What an address with no path is given. Empty leaves that to `address`."""
    placed_by: tuple[str, ...] = ()
    """Which of `region` and `project` it takes."""
    domains: tuple[str, ...] = ()
    """Endings of its other hosts' names."""
    key_env: str | None = None
    """Set for hosted providers, which refuse a request without a key."""
    key_header = "authorization"
    address_variables: Mapping[str, str] = {}
    """Where its SDK looks for a proxy's address, each with the path that the SDK adds."""
    self_hosted = False
    lists_models_as: str | None = None
    """The `owned_by` of its models."""
    fingerprint: tuple[str, str] | None = None
    """A path, and a field that only this engine's reply to it has."""

    # What it takes.
    api: Api = "chat"
    speaks: tuple[Api, ...] = ("chat",)
    """What it may be sent untranslated."""
    cap_field: str | None = "max_tokens"
    """The Chat field for the output cap. None leaves the caller's spelling."""
    structured_output = True
    shows_schema = False
    """It puts the schema for an answer in the prompt itself."""
    refuses_schemas = False
    """Whatever a model's profile says of it elsewhere."""
    takes_late_system = False
    """Every model of its own takes a system message in mid-conversation."""
    stream_headers: Mapping[str, str] = {}
    progress_fields: Mapping[Api, Json] = {}
    """Added to a stream's request, so that it reports how much of the prompt it has read."""
    truncates = False
    """It may cut a long prompt and answer as if it had not."""
    output_shares_window = True
    rate_counts_output = False
    """The output cap counts towards its tokens per minute."""
    takes_stream_options = True
    takes_empty_lists = False
    """As a Chat request's `tools` or a message's `tool_calls`."""
    min_output_caps: Mapping[Api, int] = {}
    tool_rules: tools.ToolRules | None = None
    """What it takes of a tool's name and schema. By default, a hosted provider's usual rules."""
    tool_choices: Literal["any", "required", "auto"] = "any"
    """The most that it obeys. Below `any`, it is offered only the tools that the choice allows."""
    chat_transforms: Sequence[Transform] = ()
    """Applied in order to a request sent as Chat. `transforms` covers the other protocols."""

    # What is known of its models.
    tells_facts = True
    describes_models = False
    """It is asked about any model that the catalogue lacks, and need not answer."""
    loads_when_asked = False
    """Asking about a model loads it."""
    price_lists: tuple[str, ...] = ()
    """genai-prices' names for the lists that hold its models, its own first."""
    bare_names: str | None = None
    """The model names that are looked for here when a caller names no provider."""
    resells = False
    """Its models are other makers', so a name that both list means the maker's."""

    # How its prompts are counted.
    renders_as_we_do = False
    """Its way of filling in a chat template has been compared with `renderer`'s."""
    takes_tokenizer = True
    """False where it gives its own vocabulary, so that nobody need name one."""
    family: Literal["claude", "large-vocabulary", "unframed-gemini"] | None = None
    """How to count, where a model's name does not say."""
    adds_tool_paragraph = True
    """OpenAI's reasoning models are given a paragraph about their tools."""

    @property
    def hosted(self) -> bool:
        return self.key_env is not None

    def serving(self, model: str, api: Api | None = None) -> Engine:
        """A cloud serves each maker's models in a different way."""
        return self

    def usual_address(self) -> str | None:
        """Where it is, for a deployment that does not say. The environment may name a proxy."""
        variables = dict(self.address_variables)
        if self.key_env and (stem := self.key_env.removesuffix("_API_KEY")) != self.key_env:
            for variable in (f"{stem}_BASE_URL", f"{stem}_API_BASE"):
                variables.setdefault(variable, "")
        for variable, path in variables.items():
            if root := from_environment(variable):
                return root.rstrip("/").removesuffix(path) + path
        return self.base_url

    def address(self, place: Place) -> str | None:
        """The whole base URL. A `ConfigError` completes the sentence "Deployment NAME ..."."""
        return place.base_url

    def is_own(self, url: str) -> bool:
        return (urlsplit(url).hostname or "").endswith(self.domains)

    def completed(self, url: str, prefix: str) -> str:
        """At its own hosts, `/v1` lies below a prefix. A proxy's address is left as it is."""
        parts = urlsplit(url)
        bare = self.is_own(url) and parts.path in ("/v1", prefix)
        return parts._replace(path=f"{prefix}/v1").geturl() if bare else url

    def sign_in(self, place: Place) -> SignIn | None:
        """How to get a token where there is no key."""
        return None

    def to_http(self, path: str, body: Json) -> tuple[str, Json]:
        """The path to which a finished request is posted, and its body there."""
        return path, body if self.takes_stream_options else without(body, ["stream_options"])

    def added_headers(self, request: Request, headers: Mapping[str, str]) -> dict[str, str]:
        """The headers that what `transforms` put in a request depends on."""
        return claude.beta_headers(request.body, headers) if request.api == "messages" else {}

    def listed_name(self, model: str) -> str:
        """The model's name in its price lists."""
        return model

    def makers(self, model: str) -> list[tuple[str, str]]:
        """The providers whose caps may hold for a model here, each with its own name for it."""
        return [(self.name, model)]

    def renderer(self) -> type[Renderer]:
        from cabida.counting.templated.transformers import TransformersRenderer

        return TransformersRenderer

    def maker_of(self, model: str, api: Api) -> str:
        """Whose rules in `data/profiles.yaml` hold here. Any server may front Claude."""
        return "anthropic" if self.may_be_anthropic(api) else self.name

    def may_be_anthropic(self, api: Api) -> bool:
        return api == "messages" and not self.self_hosted

    def api_needed(self, request: Request, profile: Profile) -> Api | None:
        """The protocol in which this model must be sent this request, if only one will do."""
        return None

    def adapt_structure(
        self, structure: OutputFormat, request: Request, target: Target
    ) -> OutputFormat | None:
        """As much of a contract's structure as it can be held to in this request."""
        # An engine's grammar for the answer leaves the model no way to call a tool.
        return None if self.self_hosted and request.conversation.tools else structure

    def prepare(self, request: Request, target: Target) -> Request:
        """Make a request in its protocol right for it and its model, to be counted and sent."""
        profile, is_chat = target.profile, target.api == "chat"
        if self.tool_choices != "any":
            request = narrow_tools(request)
        own = self.tool_rules or (tools.USUAL if self.hosted else None)
        rules = filter(None, (tools.BY_FAMILY.get(profile.tools or ""), own))
        request = tools.adapt_tools(request, list(dict.fromkeys(rules)))
        transforms: list[Transform] = [] if self.takes_empty_lists else [history.drop_empty_lists]
        transforms += (*history.CLEANING, *self.transforms(target))
        if is_chat and profile.wants_reasoning and not self.self_hosted:
            transforms.append(add_blank_reasoning)
        if is_chat and profile.turns != "any":
            request = join_follow_up(request)
            transforms += STRICT_ORDER
        return apply_transforms(request, target, transforms)

    def transforms(self, target: Target) -> Sequence[Transform]:
        """The engine's own quirks, whatever the model."""
        if target.api == "chat":
            return (
                (flatten_thinking_blocks, *self.chat_transforms)
                if self.self_hosted
                else self.chat_transforms
            )
        if target.profile.claude:
            return claude.TRANSFORMS
        if self.self_hosted:
            return (_OWN_IDS,)
        return _OWN_IDS, drop_unsigned_thinking if target.api == "messages" else drop_unissued_items

    def classify(self, failure: Failure) -> Failure:
        """Correct what the wordings that most servers share made of a failure."""
        return failure

    async def listing(self, endpoint: Endpoint) -> list[Json]:
        reply = await endpoint.fetch("/models")
        listed = reply.get("data") if isinstance(reply, dict) else reply
        entries = listed if isinstance(listed, list) else []
        return [entry for entry in entries if type(entry) is dict and type(entry.get("id")) is str]

    async def check_key(self, endpoint: Endpoint, model: str) -> bool:
        """Have a provider check the key, at no cost. False where it has no way to."""
        await self.listing(endpoint)
        return True

    async def is_unloaded(self, endpoint: Endpoint, model: str | None) -> bool:
        """Would `learn` load the model, in a server that may hold several?"""
        return False

    async def entry(self, endpoint: Endpoint, model: str | None) -> Json:
        listing = await self.listing(endpoint)
        named = [entry for entry in listing if entry["id"] == model]
        return (named or (listing if model is None or len(listing) == 1 else []) or [{}])[0]

    async def learn(self, endpoint: Endpoint, model: str | None) -> Facts:
        """A reply of the wrong shape may raise `AttributeError`, `KeyError` or `TypeError`."""
        entry = await self.entry(endpoint, model)
        names = ("max_model_len", "context_length", "max_context_length", "context_window")
        window = next(filter(None, (tokens(entry.get(name)) for name in names)), None)
        return Facts(model=entry.get("id"), served_window=window)

    async def count_prompt(self, counting: CountRequest) -> Count | None:
        """Count the Chat prompt that the engine renders, where it will show it."""
        return None

    async def count_total(self, counting: CountRequest) -> int | None:
        """The upstream's own total, where it offers one for this protocol."""
        if counting.request.api != "messages":
            return None
        return await counting.total("/messages/count_tokens", COUNTED_BY_MESSAGES, "input_tokens")

    async def count_inputs(
        self, counting: CountRequest, texts: Sequence[str], window: int | None
    ) -> list[tuple[int, int]] | None:
        """The tokens of each text to be embedded, and their bound, where the engine can say."""
        return None

    def total_is_exact(self, request: Request) -> bool:
        """Is `count_total` what the request will be charged for? Anthropic's is an estimate."""
        own = self.self_hosted and not self.total_falls_short(request)
        return own or request.api == "responses"

    def total_falls_short(self, request: Request) -> bool:
        """Does `count_total` leave out part of this request?"""
        return False


class Generic(Engine):
    # Nothing says which spelling an unknown server reads, or whether it takes a schema.
    cap_field = None
    takes_empty_lists = True
    structured_output = False
    renders_as_we_do = True


def from_environment(*variables: str) -> str | None:
    return next(
        filter(None, (os.environ.get(variable, "").strip() for variable in variables)), None
    )


def tokens(value: Any) -> int | None:
    return value if type(value) is int and value > 0 else None


def field(reply: Any, kind: type, *path: str) -> Any:
    for name in path:
        reply = reply.get(name) if isinstance(reply, dict) else None
    if type(reply) is not kind:
        raise unreachable(f"the reply has no {'.'.join(path)}")
    return reply


ENGINE = Generic()
