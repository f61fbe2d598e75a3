"""What a conversion has to tell: what it left out, and the variables that its result needs."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from cabida.config.loader import explain_error
from cabida.config.variables import REFERENCE, respell
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError

_RETRIES = "cabida retries and fails over by its own rules"
_WATCHING = "see `tracing`, /metrics and `cabida log`"
_SIGNS_IN = "cabida signs in with the cloud's default credentials"
_HINTS = {
    "drop_params|modify_params": "cabida changes what each provider is known to refuse",
    ".*retr(ies|y).*|allowed_fails.*|cooldown_time": _RETRIES,
    ".*callbacks?": _WATCHING,
    "alerting.*": "for budgets, see `alerts`",
    "cache.*": "cabida does not cache answers",
    "routing_strategy|weight": "replicas share work by their caches and their load",
    "enable_pre_call_checks": "every request is counted before it is sent",
    "database_url|store_model_in_db": "give cabida a database of its own in `ledger`, and make "
    "its keys and teams anew with `cabida keys add`",
    "redis_.*": "replicas share their state through `redis`",
    "max_budget|budget_duration": "a budget is a key's or a team's",
    "api_version": "Azure's v1 API is called, which has none",
    "aws_.*|vertex_credentials|azure_ad_token|tenant_id|client_.*": _SIGNS_IN,
    "environment_variables": "set these in the environment",
}


class Notes:
    def __init__(self) -> None:
        self.left_out: list[Json] = []
        self._secrets: dict[str, str] = {}

    def add(self, setting: str, reason: str) -> None:
        self.left_out.append({"setting": setting, "reason": reason})

    def add_rest(self, where: str, unread: Mapping[str, Any]) -> None:
        """List settings by name alone, since any value may be a secret."""
        for name, value in unread.items():
            if value not in (None, "", [], {}):
                hints = (hint for pattern, hint in _HINTS.items() if re.fullmatch(pattern, name))
                self.add(f"{where}{name}", next(hints, "cabida has no such setting"))

    def name_secret(self, value: object, owner: str, setting: str) -> str:
        """Give the variable that holds a secret, or a new one for what the file spells out."""
        if found := REFERENCE.fullmatch(respell(text := str(value).strip())):
            return found[2]
        name = re.sub(r"[\W_]+", "_", f"CABIDA_{owner[:40]}_KEY".upper(), flags=re.ASCII)
        if name in self._secrets.values():
            name += f"_{len(self._secrets) + 1}"
        name = self._secrets.setdefault(text, name)
        self.add(setting, f"it is a secret, so it is not copied. Put it in the variable {name}")
        return name

    def validate(self, section: type[BaseModel], key: str, value: Any, setting: str) -> Any:
        """Give a value as cabida reads it, or else note why it cannot, and give None."""
        if isinstance(value, str) and "${" in (text := respell(value)):
            return text
        needed = {"deployments": ["any"]} if "deployments" in section.model_fields else {}
        try:
            checked = section.model_validate(needed | {key: value})
        except ValidationError as error:
            self.add(setting, f"as `{key}` it {explain_error(error.errors()[0])}".rstrip("."))
            return None
        return checked.model_dump(mode="json", exclude_none=True).get(key)


def as_mapping(value: Any, setting: str) -> Json:
    """A copy, from which each setting is taken as it is read."""
    if value not in (None, "") and not isinstance(value, Mapping):
        raise ConfigError(f"{setting} must be a mapping of keys to values.")
    return {str(name): inner for name, inner in (value or {}).items() if inner not in (None, "")}


def as_list(value: Any, setting: str) -> list[Any]:
    if value not in (None, "") and not isinstance(value, list):
        raise ConfigError(f"{setting} must be a list.")
    return list(value or ())
