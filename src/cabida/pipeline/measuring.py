"""Count one request for one deployment: locally, from the last turn, or by asking upstream."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from cabida.core.conversation import Attachment, Conversation, Image, Request, ToolResult
from cabida.core.count import Count, Counter, apportion
from cabida.core.drift import Sample, anchor
from cabida.core.errors import ConfigError, TemplateRefused
from cabida.pipeline import counters
from cabida.pipeline.call import offload
from cabida.pipeline.deployment import Deployment, today
from cabida.pipeline.turns import Turn
from cabida.upstream import remote_counts
from cabida.upstream.endpoint import UpstreamFailed
from cabida.wire.codecs import approximate_chat

# Engines whose preparation of a request has been compared with ours.
_VERIFIED_HABITS = ("llama.cpp", "vllm", "transformers", "generic")


@dataclass(slots=True, kw_only=True)
class Measurer:
    """Counts for the length of one plan."""

    size: int
    offline: bool
    headers: Mapping[str, str]
    previous: Turn | None = None
    """The earlier request that this one extends, with the same tools."""
    held: Turn | None = None
    """The response that this request continues, whose history the provider holds."""
    _counted: dict[int, tuple[Request, Count]] = field(default_factory=dict)
    """By counter, so that deployments of one model are counted once between them."""

    async def measure(self, deployment: Deployment, request: Request) -> tuple[Count, Count]:
        """The count to decide on, and the one that reported usage will be compared with."""
        basis = await self._locally(deployment, request)
        # An engine that takes no tools will not count them either.
        refused = request.conversation.tools and deployment.supports("tools") is False
        if deployment.preset.self_hosted and not (basis.exact or self.offline or refused):
            basis = await self._from_engine(deployment, request, basis)
        drift = deployment.engine_drift if basis.method == "engine" else deployment.local_drift
        count, previous = drift.widen(basis), self.previous
        if request.conversation.held_history:
            count = _with_held_history(count, self.held)
        elif previous and not basis.exact and basis.method != "engine":
            sample = previous.anchor_for(deployment.setup)
            if sample:
                bound = sample.bound + drift.widening(sample.bound)
                count = anchor(count, Sample(sample.counted, bound, sample.reported))
        if not (deployment.preset.self_hosted or self.offline or count.exact):
            unknown = request.conversation.held_history and not self.held
            if unknown or _could_change_verdict(count, request, deployment):
                count = await self._from_provider(deployment, request, count)
        return count, basis

    async def _locally(self, deployment: Deployment, request: Request) -> Count:
        counter = await counters.local_counter(deployment, offline=self.offline)
        if not counters.has_template(deployment):
            return await self._count(counter, request)
        chat = request if request.api == "chat" else approximate_chat(request)
        count = await self._count(counter, chat)
        if chat is request and deployment.settings.engine in _VERIFIED_HABITS:
            return count
        return _loosened(_aligned(count, request))

    async def _count(self, counter: Counter, request: Request) -> Count:
        known = self._counted.get(id(counter))
        if known is None or known[0] is not request:
            known = request, await offload(self.size, counter.count, request, today())
            self._counted[id(counter)] = known
        return known[1]

    async def _from_engine(self, deployment: Deployment, request: Request, local: Count) -> Count:
        try:
            if deployment.settings.engine in ("llama.cpp", "ollama"):
                count = await self._from_prompt(deployment, request)
                if request.api == "chat":
                    return count
                local = _loosened(_aligned(count, request))
            return await self._total(deployment, request, local)
        except UpstreamFailed as error:
            if error.failure.kind == "caller" and request.api == "chat":
                raise TemplateRefused(f"The engine refuses this request: {error.message}") from None
            return _noted(local, f"The engine gave no count ({error.message}).")
        except ConfigError as error:
            return _noted(local, f"The engine gave no count. {error.message}")

    async def _from_prompt(self, deployment: Deployment, request: Request) -> Count:
        from cabida.counting.templated import count_pieces, count_prompt

        chat = request if request.api == "chat" else approximate_chat(request)
        endpoint, model, said = deployment.endpoint, deployment.model, chat.conversation
        allowance = counters.image_tokens(deployment)
        if deployment.settings.engine == "llama.cpp":
            body = _without_media(chat)
            prompt, pieces = await remote_counts.llama_cpp_pieces(endpoint, body, model)
            return await offload(
                self.size, lambda: count_pieces(said, prompt, pieces, image_tokens=allowance)
            )
        files = await counters.ollama_files(deployment)
        prompt = await remote_counts.ollama_prompt(endpoint, said, model)
        return await offload(
            self.size, lambda: count_prompt(said, prompt, files, image_tokens=allowance)
        )

    async def _total(self, deployment: Deployment, request: Request, count: Count) -> Count:
        """Put the upstream's own total in place of ours, where it offers one."""
        engine, endpoint = deployment.settings.engine, deployment.endpoint
        self_hosted = deployment.preset.self_hosted
        # Engines count an image's placeholder, not the image.
        if engine == "ollama" or (self_hosted and has_media(request.conversation)):
            return count
        headers = endpoint.passed_on(self.headers)
        total = await remote_counts.total_from(engine, endpoint, request, deployment.model, headers)
        if total is None or total <= 0:
            return count
        # vLLM's counting route leaves out reasoning that its chat route renders.
        unsure = engine == "vllm" and any(
            each.get("reasoning_content") or each.get("reasoning")
            for each in request.body.get("messages", ())
        )
        return replace(
            count,
            total=total,
            upper_bound=max(total, count.upper_bound) if unsure else total,
            exact=(self_hosted and not unsure) or request.api == "responses",
            method="engine" if self_hosted else "provider",
            components=apportion(count.components, total),
        )

    async def _from_provider(self, deployment: Deployment, request: Request, count: Count) -> Count:
        try:
            return await self._total(deployment, request, count)
        except (UpstreamFailed, ConfigError):
            return _noted(count, "The provider gave no count, so the upper bound decides.")


def has_media(conversation: Conversation) -> bool:
    return any(
        isinstance(each, Image | Attachment)
        for message in conversation.messages
        for part in message.parts
        for each in (part.parts if isinstance(part, ToolResult) else (part,))
    )


def _without_media(chat: Request) -> dict[str, object]:
    """llama.cpp would fetch and decode an image just to render its placeholder."""
    if not has_media(chat.conversation):
        return chat.body
    messages = [
        each | {"content": [part for part in content if part.get("type") == "text"] or ""}
        if isinstance(content := each.get("content"), list)
        else each
        for each in chat.body["messages"]
    ]
    return chat.body | {"messages": messages}


def _could_change_verdict(count: Count, request: Request, deployment: Deployment) -> bool:
    envelope = deployment.envelope
    reserved = envelope.own_reserve(count.total)
    # The bound is not a certainty, so the range reaches a little past it.
    spread = (count.upper_bound - count.total) * 5 // 4
    limits = (
        envelope.input_limit(each)[0]
        for each in (reserved, request.conversation.output_cap or reserved)
    )
    return any(limit is not None and abs(limit - count.total) <= spread for limit in limits)


def _aligned(count: Count, request: Request) -> Count:
    """Drop the sizes by message or tool where a Chat rendition has regrouped them."""
    messages, tools = len(request.conversation.messages), len(request.conversation.tools)
    return replace(
        count,
        messages=count.messages if len(count.messages) == messages else (0,) * messages,
        tools=count.tools if len(count.tools) == tools else (0,) * tools,
    )


def _loosened(count: Count) -> Count:
    """Allow for an engine that may prepare this request in its own way."""
    slack = 48 + 2 * len(count.messages) + count.total // 100
    return replace(count, exact=False, upper_bound=count.upper_bound + slack)


def _noted(count: Count, warning: str) -> Count:
    return replace(count, warnings=(*count.warnings, warning))


def _with_held_history(count: Count, held: Turn | None) -> Count:
    others = tuple(each for each in count.warnings if "holds" not in each)
    if held is None or held.history is None:
        unknown = "The provider holds earlier turns of unknown size, which this count leaves out."
        return replace(count, exact=False, warnings=(*others, unknown))
    return replace(
        count,
        total=count.total + held.history,
        upper_bound=count.upper_bound + held.history,
        exact=False,
        method="anchored",
        components=count.components | {"history": count.components["history"] + held.history},
        warnings=others,
    )
