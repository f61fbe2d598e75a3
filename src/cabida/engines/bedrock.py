"""Amazon Bedrock: Claude through its Messages endpoint, and other models through its OpenAI one."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from cabida.core.conversation import Api
from cabida.core.failure import UpstreamFailed
from cabida.engines.anthropic import Claude
from cabida.engines.generic import Engine, Place, SignIn
from cabida.engines.openai import OpenAI
from cabida.upstream.credentials import Token

if TYPE_CHECKING:
    from cabida.upstream.endpoint import Endpoint

TOKEN_SECONDS = 600
"""A token dies with the credentials that signed it, which may have only this long left."""
_MAKERS_NAME = re.compile(r"(?:[a-z-]+\.)?(anthropic|openai)\.(.+?)(?:-v\d(?::\d)?)?")
_BELOW_OPENAI = re.compile(r"\b(openai\.gpt-([5-9]|\d\d)|xai\.|google\.gemma-4)")
_REGION_IN_HOST = re.compile(r"https://bedrock-[a-z-]+\.([a-z0-9-]+)\.")


def _region(place: Place) -> str:
    in_host = _REGION_IN_HOST.match(place.base_url or "")
    return in_host[1] if in_host else place.named("region", "AWS_REGION", "AWS_DEFAULT_REGION")


def _token(region: str) -> Token:
    from aws_bedrock_token_generator import provide_token

    return Token(provide_token(region, expiry=timedelta(hours=1)), time.time() + TOKEN_SECONDS)


class Bedrock(Engine):
    name = "bedrock"
    telemetry_name = "aws.bedrock"
    base_url: str | None = None
    placed_by = ("region",)
    domains = (".api.aws",)
    bare_path = ""
    prefix = ""
    """Of the path at which its own hosts serve these models."""
    key_env: str | None = "AWS_BEARER_TOKEN_BEDROCK"
    price_lists: tuple[str, ...] = ("aws",)
    bare_names: str | None = r"((?!regional)[a-z-]+\.)?anthropic\.claude-[^/]+"

    def serving(self, model: str, api: Api | None = None) -> Engine:
        if api == "messages" if api else "claude" in model.lower():
            return _CLAUDE
        return _PREFIXED if _BELOW_OPENAI.search(model.lower()) else _OTHERS

    def address(self, place: Place) -> str:
        url = place.base_url or f"https://bedrock-mantle.{_region(place)}.api.aws"
        parts = urlsplit(url)
        if not parts.path:
            return parts._replace(path=f"{self.prefix * self.is_own(url)}/v1").geturl()
        if self.api == "messages":
            return self.completed(url, self.prefix)
        return self.completed(url, "/openai") if parts.path == "/openai" else url

    def sign_in(self, place: Place) -> SignIn:
        return SignIn(
            fetch=partial(_token, _region(place)),
            library="aws-bedrock-token-generator",
            modules=("aws_bedrock_token_generator",),
            extra=self.name,
            advice="Give this machine AWS credentials",
        )

    def makers(self, model: str) -> list[tuple[str, str]]:
        named = _MAKERS_NAME.fullmatch(model)
        return [(named[1], named[2])] if named else [("anthropic", model), ("openai", model)]


class BedrockClaude(Bedrock, Claude):
    address_variables: Mapping[str, str] = {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "/v1"}
    prefix = "/anthropic"
    refuses_schemas = True


class BedrockOthers(Bedrock, OpenAI):
    # Most of these models are not OpenAI's.
    speaks = ("chat",)
    address_variables: Mapping[str, str] = {"AWS_BEDROCK_BASE_URL": ""}
    takes_late_system = False

    async def check_key(self, endpoint: Endpoint, model: str) -> bool:
        try:
            return await super().check_key(endpoint, model)
        except UpstreamFailed as error:
            if error.failure.kind != "not_found":
                raise
            return False


class BedrockPrefixed(BedrockOthers):
    prefix = "/openai"


_CLAUDE, _OTHERS, _PREFIXED = BedrockClaude(), BedrockOthers(), BedrockPrefixed()
ENGINE = Bedrock()
