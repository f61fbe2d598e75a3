"""Google's Vertex AI: Claude through `rawPredict`, and Gemini and other models as Chat."""

from __future__ import annotations

import time
from collections.abc import Mapping
from datetime import UTC
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from cabida.core.conversation import Api, Json
from cabida.engines.anthropic import Claude
from cabida.engines.gemini import Gemini
from cabida.engines.generic import CountRequest, Engine, Place, SignIn
from cabida.upstream.credentials import Token
from cabida.wire.body_edits import without

if TYPE_CHECKING:
    from cabida.upstream.endpoint import Endpoint

SCOPE = "https://www.googleapis.com/auth/cloud-platform"
UNDATED_TOKEN_SECONDS = 600
_CLAUDES = "/publishers/anthropic/models"
_VERSION = {"anthropic_version": "vertex-2023-10-16"}
_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


def _token() -> Token:
    import google.auth
    from google.auth.transport.requests import Request

    credentials: Any = google.auth.default(scopes=[SCOPE])[0]
    credentials.refresh(Request())
    if credentials.expiry is None:
        return Token(credentials.token, time.time() + UNDATED_TOKEN_SECONDS)
    return Token(credentials.token, credentials.expiry.replace(tzinfo=UTC).timestamp())


class Vertex(Engine):
    name = "vertex"
    telemetry_name = "gcp.vertex_ai"
    base_url: str | None = None
    placed_by = ("region", "project")
    domains = tuple(_HOSTS.values())
    key_env: str | None = None
    address_variables: Mapping[str, str] = {"GOOGLE_VERTEX_BASE_URL": "/v1"}
    tells_facts = False
    price_lists: tuple[str, ...] = ("google", "anthropic")
    bare_names: str | None = None

    @property
    def hosted(self) -> bool:
        return True

    def serving(self, model: str, api: Api | None = None) -> Engine:
        if api == "messages" if api else "claude" in model.lower():
            return _CLAUDE
        return _GEMINI if "gemini" in model.lower() else ENGINE

    def address(self, place: Place) -> str:
        """A `base_url` may stop at the host, or go on to the project and region."""
        url = place.base_url
        usual = url and url.startswith(self.usual_address() or " ")
        if not url or ("/projects/" not in url and (place.project or self.is_own(url) or usual)):
            region = place.named("region", "GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION")
            project = place.named("project", "GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
            host = _HOSTS.get(region, f"{region}-aiplatform.googleapis.com")
            url = _below(url or f"https://{host}/v1", f"/projects/{project}/locations/{region}")
        whole = self.api == "messages" or "/endpoints/" in url or "/publishers/" in url
        return url if whole else _below(url, "/endpoints/openapi")

    def sign_in(self, place: Place) -> SignIn:
        return SignIn(
            fetch=_token,
            library="google-auth",
            modules=("google.auth", "requests"),
            extra=self.name,
            advice="Run `gcloud auth application-default login`, "
            "or set GOOGLE_APPLICATION_CREDENTIALS",
        )

    def listed_name(self, model: str) -> str:
        return model.removeprefix("google/")

    def makers(self, model: str) -> list[tuple[str, str]]:
        return [("anthropic", model), ("gemini", model)]

    async def check_key(self, endpoint: Endpoint, model: str) -> bool:
        return self.api == "messages" and await super().check_key(endpoint, model)


class VertexClaude(Vertex, Claude):
    address_variables: Mapping[str, str] = {"ANTHROPIC_VERTEX_BASE_URL": ""}

    def to_http(self, path: str, body: Json) -> tuple[str, Json]:
        method = "streamRawPredict" if body.get("stream") else "rawPredict"
        path = f"{_CLAUDES}/{quote(body['model'], safe='@')}:{method}"
        return path, without(body, ["model"]) | _VERSION

    def counting_route(self) -> tuple[str, Json]:
        return f"{_CLAUDES}/count-tokens:rawPredict", _VERSION


class VertexGemini(Vertex, Gemini):
    family = "unframed-gemini"

    def maker_of(self, model: str, api: Api) -> str:
        return Gemini.name

    def to_http(self, path: str, body: Json) -> tuple[str, Json]:
        named = body if "/" in body["model"] else body | {"model": f"google/{body['model']}"}
        return super().to_http(path, named)

    async def count_total(self, counting: CountRequest) -> int | None:
        return None  # The Gemini API's counting route is not served here.


def _below(url: str, path: str) -> str:
    parts = urlsplit(url)
    return parts._replace(path=parts.path + path).geturl()


_CLAUDE, _GEMINI = VertexClaude(), VertexGemini()
ENGINE = Vertex()
