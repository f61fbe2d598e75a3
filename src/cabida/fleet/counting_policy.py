"""How a deployment counts a request: with which counter, and when it asks its upstream."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from cabida.background import offload
from cabida.clock import local_today
from cabida.core.conversation import Request, has_media
from cabida.core.count import Count, Method
from cabida.core.embeddings import InputSizes
from cabida.core.errors import ConfigError, LimitExceeded, TemplateRefused
from cabida.core.failure import UpstreamFailed
from cabida.counting.drift import anchor, anchor_without
from cabida.counting.estimate_error import could_change_verdict, could_fit_after_all, least_size
from cabida.counting.files import MAX_FILES
from cabida.engines.generic import CountRequest
from cabida.fleet.counters import text_measure
from cabida.fleet.deployment import Deployment
from cabida.fleet.snapshot import Snapshot
from cabida.store.turns import Turn
from cabida.wire.translation import approximate_chat, is_chat


class CountingOptions(Struct, frozen=True, kw_only=True):
    size: int
    """Of the body, in bytes. A large one is counted off the event loop."""
    headers: Mapping[str, str]
    offline: bool
    asks: bool
    """The upstream may be shown the prompt, since it would be chosen if the prompt fits."""
    closest: bool
    """The count itself is wanted, and not only a verdict."""
    recounts: bool
    """ctok may be used."""
    ceiling: int | None
    """Counting may stop once past it."""
    previous: Turn | None
    """The turn before, where its reported usage says something of this request's size."""
    held: Turn | None
    """The response that it continues, whose history the provider holds."""
    counted: dict[int, tuple[Request, Count]]
    """Each counter's latest count, so that deployments of one model share it."""


class Counts(Struct, frozen=True):
    count: Count
    """The one that decides."""
    basis: Count
    """The plain one, which reported usage is compared with."""
    unconfirmed: bool = False
    """The upstream's own count is wanted, and it has not been asked."""


class RequestCounter(Struct, frozen=True):
    deployment: Deployment
    snapshot: Snapshot
    request: Request
    options: CountingOptions

    async def count(self) -> Counts:
        deployment, options = self.deployment, self.options
        basis = await self._count_here()
        if basis.at_least:
            return Counts(basis, basis)
        self_hosted = deployment.engine.self_hosted
        # An engine that takes no tools will not count them either.
        refuses = self.request.conversation.tools and self.snapshot.tools is False
        wants_upstream = self_hosted and not (basis.exact or options.offline or refuses)
        if wants_upstream and options.asks:
            basis = await self._ask_engine(basis)
        count = self._adjust(basis, options.previous)
        if (
            options.recounts
            and deployment.ctok_counter
            and (
                options.closest or could_fit_after_all(self.request, count, self.snapshot.envelope)
            )
        ):
            count = await self._recount_with_ctok(count)
        if not (count.exact or options.offline or self_hosted):
            unknown = self.request.conversation.held_history and not options.held
            envelope = self.snapshot.envelope
            wants_upstream = unknown or could_change_verdict(self.request, count, envelope)
            if wants_upstream and options.asks:
                count = await self._ask_provider(count)
        return Counts(count, basis, wants_upstream and not options.asks)

    async def _count_here(self) -> Count:
        deployment, options, request = self.deployment, self.options, self.request
        counter = await deployment.counter(self.snapshot, offline=options.offline)
        shown = request
        if deployment.has_template and not is_chat(request):
            shown = await offload(options.size, approximate_chat, request)
        earlier, count = options.counted.get(id(counter), (None, None))
        if count is None or earlier is not shown:
            count = await offload(
                options.size, counter.count, shown, local_today(), options.ceiling
            )
            files = 0
            while count.unread:
                from cabida.attachments import read_files

                if (files := files + len(count.unread)) > MAX_FILES:
                    raise LimitExceeded(f"The request has over {MAX_FILES:,} files, the limit.")
                await read_files(count.unread)
                count = await offload(options.size, counter.count, shown, local_today())
            options.counted[id(counter)] = shown, count
        if count.at_least:
            return replace(count, upper_bound=count.total)
        if deployment.has_template and not (
            shown is request and deployment.engine.renders_as_we_do
        ):
            return self._loosen(count)
        return count

    async def _ask_engine(self, count: Count) -> Count:
        """Have a self-hosted engine render or count the request."""
        try:
            if rendered := await self.deployment.engine.count_prompt(self._question()):
                if is_chat(self.request):
                    return rendered
                count = self._loosen(rendered)
            # Engines count an image's placeholder, not the image.
            return count if has_media(self.request.conversation) else await self._ask_total(count)
        except UpstreamFailed as error:
            kind = error.failure.kind
            if error.failure.loading:
                raise
            if kind == "caller" and is_chat(self.request):
                raise TemplateRefused(f"The engine refuses this request: {error.message}") from None
            return _warn(count, f"The engine gave no count ({kind.replace('_', ' ')}).")
        except ConfigError as error:
            return _warn(count, f"The engine gave no count. {error.message}")

    async def _ask_provider(self, count: Count) -> Count:
        """Ask a provider for its count, where ours is too unsure to decide on."""
        try:
            return await self._ask_total(count)
        except (UpstreamFailed, ConfigError):
            return _warn(count, "The provider gave no count, so the upper bound decides.")

    async def _ask_total(self, count: Count) -> Count:
        """Put the upstream's own total in place of ours, where it offers one."""
        engine = self.deployment.engine
        total = await engine.count_total(self._question())
        if total is None or total <= 0:
            return count
        falls_short = engine.total_falls_short(self.request)
        return replace(
            count.scale_to(total),
            upper_bound=max(total, count.upper_bound) if falls_short else total,
            exact=engine.total_is_exact(self.request),
            method="engine" if engine.self_hosted else "provider",
        )

    def _question(self) -> CountRequest:
        deployment, snapshot = self.deployment, self.snapshot
        return CountRequest(
            request=self.request,
            endpoint=deployment.endpoint,
            headers=deployment.upstream_headers(self.request, self.options.headers),
            model=snapshot.model,
            serving=snapshot.serving,
            size=self.options.size,
            image_tokens=deployment.image_tokens,
        )

    async def _recount_with_ctok(self, count: Count) -> Count:
        """The estimate stays the basis, so that turns are compared like with like."""
        assert self.deployment.ctok_counter is not None
        closer = await self.deployment.ctok_counter.count(self.request, self.options.size)
        if closer is None:
            return _warn(count, "ctok could not count this text, so it is estimated.")
        closer = self._adjust(closer, None)
        # Reported usage knows what no count of the text can, such as the size of sealed reasoning.
        reported_is_closer = count.method == "anchored" and (
            count.upper_bound < closer.upper_bound or closer.upper_bound < least_size(count)
        )
        return count if reported_is_closer else closer

    def _adjust(self, basis: Count, previous: Turn | None) -> Count:
        """Apply what reported usage has shown, of this deployment and of this conversation."""
        by_engine = basis.method == "engine"
        drift = self.snapshot.engine_drift if by_engine else self.snapshot.local_drift
        count = drift.widen(basis) if drift else basis
        if self.request.conversation.held_history:
            return _add_held_history(count, self.options.held)
        if basis.exact or by_engine or previous is None:
            return count
        if previous.setup != self.deployment.setup or not (sample := previous.sample):
            return count
        sample = replace(sample, bound=sample.bound + drift.of(sample.bound)) if drift else sample
        if previous.tools and not self.request.conversation.tools:
            return anchor_without(count, sample, previous.tools)
        closer_than_before = count.upper_bound - count.total < sample.bound - sample.counted
        if closer_than_before and basis.method in ("tiktoken", "vocabulary"):
            return count  # That turn was only estimated, as it is before a vocabulary has come.
        return anchor(count, sample)

    def _loosen(self, count: Count) -> Count:
        """Allow for an engine that may prepare this request in its own way.

        Sizes by message or tool are dropped where a Chat rendition has regrouped them.
        """
        messages = len(self.request.conversation.messages)
        tools = len(self.request.conversation.tools)
        return replace(
            count,
            exact=False,
            upper_bound=count.upper_bound + 48 + 2 * messages + count.total // 100,
            messages=count.messages if len(count.messages) == messages else (0,) * messages,
            tools=count.tools if len(count.tools) == tools else (0,) * tools,
        )


async def count_inputs(
    deployment: Deployment, snapshot: Snapshot, request: Request, size: int, *, asks: bool
) -> InputSizes:
    """Count each input of an embeddings request: by its engine if that can, or else here."""
    engine, counted = deployment.engine, None
    texts = [given for given in request.inputs if isinstance(given, str)]
    method: Method = "engine"
    if engine.self_hosted and asks:
        question = CountRequest(
            request, deployment.endpoint, {}, snapshot.model, snapshot.serving, size, 0
        )
        with suppress(UpstreamFailed, ConfigError):
            counted = await engine.count_inputs(question, texts, snapshot.envelope.window)
    if counted is None:
        measure, method = await text_measure(deployment.settings, engine, snapshot)
        counted = await offload(size, lambda: list(map(measure, texts)))
    of_texts = iter(counted)
    return InputSizes(
        [next(of_texts) if isinstance(x, str) else (x, x) for x in request.inputs], method
    )


def _warn(count: Count, warning: str) -> Count:
    return replace(count, warnings=(*count.warnings, warning))


def _add_held_history(count: Count, held: Turn | None) -> Count:
    if held is None or held.history is None:
        unknown = "The provider holds earlier turns of unknown size, which this count leaves out."
        return _warn(replace(count, exact=False), unknown)
    return replace(
        count,
        total=count.total + held.history,
        upper_bound=count.upper_bound + held.history,
        exact=False,
        method="anchored",
        components=count.components | {"history": count.components["history"] + held.history},
    )
