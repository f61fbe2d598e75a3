"""The address that a client was going to call anyway, as a deployment."""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import sha256

from yarl import URL

from cabida.config.presets import PRESETS
from cabida.config.schema import DeploymentSettings
from cabida.core.conversation import Api, Json
from cabida.core.errors import CabidaError
from cabida.pipeline.deployment import Deployment
from cabida.pipeline.fleet import Route
from cabida.pipeline.runner import Pipeline
from cabida.upstream import discovery
from cabida.upstream.endpoint import Endpoint, UpstreamFailed

MAX_DEPLOYMENTS = 512
# The client's own timeout governs, and that lets a stream run for as long as it keeps coming.
TIMEOUT_SECONDS = 24 * 3600
_CREDENTIALS = ("authorization", "x-api-key", "api-key")
_AZURE_DOMAINS = (".openai.azure.com", ".cognitiveservices.azure.com")


class OwnUpstreams:
    def __init__(self) -> None:
        self._deployments: dict[tuple[object, ...], Deployment] = {}

    async def route(
        self, pipeline: Pipeline, base_url: str, api: Api, body: Json, headers: Mapping[str, str]
    ) -> Route:
        """A route with no other member, so the client's key can reach no other host."""
        given = (headers[name] for name in _CREDENTIALS if name in headers)
        key = next(given, "").removeprefix("Bearer ")
        model, newer_cap = body["model"], "max_completion_tokens" in body
        identity = (base_url, api, model, key, newer_cap)
        if known := self._deployments.get(identity):
            return Route.over(model, known)
        endpoint = Endpoint(pipeline.connections, base_url, api=api, headers=headers)
        engine = provider_at(base_url) or await _engine_at(endpoint)
        settings = DeploymentSettings(
            engine=engine or "generic", model=model, api=api, timeout=TIMEOUT_SECONDS
        )
        # Validation would put `/v1` on an address that the client uses without it.
        settings = settings.model_copy(update={"base_url": base_url})
        deployment = Deployment(
            model, settings, pipeline.config, pipeline.connections, headers=headers
        )
        if settings.engine == "generic" and newer_cap:
            # The client knows better than we do which field an unknown server reads.
            deployment.cap_field = "max_completion_tokens"
        # One account's rate limit must not hold up another's.
        deployment.setup = sha256(f"{deployment.setup}{key}".encode()).hexdigest()[:16]
        # So that it is struck from any error that quotes it.
        deployment.endpoint.key = key
        if engine:
            if len(self._deployments) >= MAX_DEPLOYMENTS:
                del self._deployments[next(iter(self._deployments))]
            deployment = self._deployments.setdefault(identity, deployment)
        return Route.over(model, deployment)

    def close(self) -> None:
        for deployment in self._deployments.values():
            deployment.close()


def provider_at(base_url: str) -> str | None:
    host = URL(base_url).host or ""
    if host.endswith(_AZURE_DOMAINS):
        return "azure"
    hosted = {URL(each.base_url or "").host: name for name, each in PRESETS.items() if each.key_env}
    return hosted.get(host)


async def _engine_at(endpoint: Endpoint) -> str | None:
    """None where the server may yet say: it is down, or still loading."""
    try:
        return (await discovery.identify(endpoint))[0]
    except UpstreamFailed as error:
        status = error.failure.status
        unanswered = error.failure.kind in ("timeout", "overload", "rate_limit") or not status
        return None if unanswered else "generic"


def restore_status(error: CabidaError) -> None:
    """A refused key or a missing model is a gateway's 502, but here it is the client's to hear."""
    if isinstance(error, UpstreamFailed) and error.failure.kind in ("authentication", "not_found"):
        failure = error.failure
        usual = 401 if failure.kind == "authentication" else 404
        error.status = failure.status if failure.status and failure.status >= 400 else usual
        error.code = failure.code or error.code
