"""Turn a request's `model` into the deployments that may serve it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain

from msgspec import Struct

from cabida.cache import Cache
from cabida.config import catalogue
from cabida.config.access import KeyLimits
from cabida.config.deployment_settings import DeploymentSettings
from cabida.config.route_settings import RouteSettings
from cabida.config.schema import Config
from cabida.core.budget import Budget
from cabida.core.conversation import Api
from cabida.core.errors import AccessDenied, ConfigError, InvalidRequest, UnknownModel, suggest
from cabida.core.failure import UpstreamFailed
from cabida.engines import GENERIC, Engine, identify, provider_at, providers_with_keys
from cabida.fleet.deployment import Deployment, Services
from cabida.upstream.endpoint import Endpoint, read_key

MAX_FOUND = 1024
MAX_NAME_LENGTH = 200
# A client's own timeout governs, and that lets a stream run for as long as it keeps coming.
OWN_ADDRESS_SECONDS = 24 * 3600
_LISTED = "`/v1/models` and `cabida models` list the names."


class Key(Struct, frozen=True, kw_only=True):
    name: str
    settings: KeyLimits
    budgets: tuple[Budget, ...]
    route_lists: tuple[tuple[str, ...], ...]
    """Its own and its team's, of those that are stated. Every one of them binds."""
    is_alone: bool
    """The gateway has never had another key."""

    @classmethod
    def of(cls, name: str, settings: KeyLimits, config: Config, *, is_alone: bool = False) -> Key:
        budgets, lists = settings.budgets("key", name), [settings.routes]
        if settings.team in config.teams:
            budgets += config.teams[settings.team].budgets("team", settings.team)
            lists.append(config.teams[settings.team].routes)
        stated = tuple(allowed for allowed in lists if allowed is not None)
        return cls(
            name=name, settings=settings, budgets=budgets, route_lists=stated, is_alone=is_alone
        )

    def allows(self, route: str) -> bool:
        return all(_is_listed(route, allowed) for allowed in self.route_lists)


def collect_budgets(config: Config, keys: Iterable[Key]) -> list[Budget]:
    """Every team's budget, and then those of these keys."""
    teams = (team.budgets("team", name) for name, team in config.teams.items())
    return list(dict.fromkeys(chain(*teams, *(key.budgets for key in keys))))


def _is_listed(route: str, allowed: Sequence[str]) -> bool:
    return route in allowed or any(
        fnmatchcase(route[: MAX_NAME_LENGTH + 1], pattern) for pattern in allowed
    )


class Route:
    def __init__(
        self, name: str, deployments: Sequence[Deployment], settings: RouteSettings | None = None
    ) -> None:
        self.name, self.deployments = name, tuple(deployments)
        self.names = tuple(member.name for member in deployments)
        self.settings = settings or RouteSettings(deployments=self.names)
        self.counts_remotely = sum(member.settings.tokenizer is None for member in deployments) > 1
        """Several may each wait on an upstream for a count, so they had better wait together."""
        self.timeout = self.settings.timeout or sum(
            member.settings.stated_timeout or math.inf for member in deployments
        )
        """By default every deployment has time to time out in turn, and so there may be no end."""


class Fleet:
    """Everything that one version of the configuration offers."""

    def __init__(self, config: Config, services: Services, previous: Fleet | None = None) -> None:
        self.config, self.services = config, services
        self.deployments = {
            name: (previous and previous._find_unchanged(name, config))
            or Deployment(name, settings, config, services)
            for name, settings in config.deployments.items()
        }
        self.routes = {
            name: Route(name, [deployment]) for name, deployment in self.deployments.items()
        }
        for name, settings in config.routes.items():
            members = [self.deployments[member] for member in dict.fromkeys(settings.deployments)]
            self.routes[name] = Route(name, members, settings)
        self._default = None
        if len(config.routes) == 1:
            self._default = self.routes[next(iter(config.routes))]
        elif len(self.deployments) == 1:
            self._default = self.routes[next(iter(self.deployments))]
        elif self.deployments and not config.routes:
            self._default = Route("", list(self.deployments.values()))
        self._found: Cache[Hashable, Route] = Cache(MAX_FOUND)
        """Routes that callers brought about, by naming a model or an address."""

    def _find_unchanged(self, name: str, new: Config) -> Deployment | None:
        """An unchanged deployment keeps its caches and what it has learned."""
        old = self.config
        same = (old.limits, old.stale_after_days) == (new.limits, new.stale_after_days)
        same = same and old.deployments.get(name) == new.deployments[name]
        return self.deployments[name] if same else None

    def configured(self, model: str) -> Route | None:
        """The route or deployment of this name, or else the first alias that matches it."""
        if route := self.routes.get(model):
            return route
        for pattern, target in self.config.aliases.items() if len(model) <= MAX_NAME_LENGTH else ():
            if fnmatchcase(model, pattern):
                return self.routes[target]
        return None

    def resolve(self, model: str | None, key: Key | None = None) -> Route:
        """A key that is limited to some routes cannot tell the others from names that are none."""
        if key is None or not key.route_lists:
            return self._resolve(model)
        if all(self._is_allowed(model, allowed) for allowed in key.route_lists):
            return self._resolve(model)
        allowed = [
            name
            for name in dict.fromkeys(chain(*key.route_lists))
            if all(name in names or self._is_allowed(name, names) for names in key.route_lists)
        ]
        shown = (model or "")[:100]
        message = f"Key {key.name!r} may use {', '.join(allowed) or 'nothing'}"
        if model:
            message += f", and may not use {shown!r}.{suggest(shown, allowed)}"
        else:
            message += ", and the request names no model."
        raise AccessDenied(message, status=403, code="route_not_allowed")

    def _is_allowed(self, model: str | None, allowed: Sequence[str]) -> bool:
        route = self.configured(model) if model else self._default
        if route is None:
            return bool(model and _is_listed(model, allowed))
        aliases = (name for name in allowed if self.config.aliases.get(name) == route.name)
        return _is_listed(route.name, allowed) or any(
            model and fnmatchcase(model, alias) for alias in aliases
        )

    def preview(self, model: str | None) -> Route:
        """As `resolve`, but a name from the catalogue does not become one of the deployments."""
        return self._resolve(model, keep=False)

    def _resolve(self, model: str | None, *, keep: bool = True) -> Route:
        if not model:
            return self._default or self._refuse_unnamed()
        if route := self.configured(model) or self._found.get(model):
            return route
        _check_name(model)
        spellings = (model, f"{model}:latest", model.removesuffix(":latest"))
        serving = [
            deployment
            for deployment in self.deployments.values()
            if deployment.snapshot.model in spellings
        ]
        if not serving and self.config.catalogue and (listed := catalogue.find_provider(model)):
            settings = DeploymentSettings(engine=listed[0], model=listed[1])
            serving = [Deployment(model, settings, self.config, self.services)]
        if not serving:
            shown = model[:100]
            names = [
                *self.routes,
                *(deployment.snapshot.model for deployment in self.deployments.values()),
            ]
            hint = suggest(shown, names)
            if not hint and self.config.catalogue:
                hint = suggest(shown, catalogue.model_names())
            message = f"No route, deployment or model is named {shown!r}.{hint}"
            raise UnknownModel(f"{message} {_LISTED}" if self.routes else message)
        route = Route(model, serving)
        return self._found.put(model, route) if keep else route

    def _refuse_unnamed(self) -> Route:
        if self.routes:
            raise InvalidRequest(f"The request names no model, and there are several. {_LISTED}")
        raise InvalidRequest(
            f"The request names no model, and {self.config.path or 'the configuration'} has no "
            "deployments. Name a model such as gpt-4o, or run `cabida init`."
        )

    def deployment(self, name: str | None) -> Deployment:
        route = self.resolve(name)
        if len(route.deployments) > 1:
            members = ", ".join(member.name for member in route.deployments)
            raise ConfigError(f"Name one deployment: {members}.")
        return route.deployments[0]

    async def at_address(
        self, base_url: str, api: Api, model: str, headers: Mapping[str, str]
    ) -> Route:
        """A client's own upstream. It is alone on its route, so the key reaches no other host."""
        _check_name(model)
        identity = (base_url, api, model, read_key(headers))
        if known := self._found.get(identity):
            return known
        endpoint = Endpoint(self.services.connections, base_url, api=api, headers=headers)
        engine = provider_at(base_url) or await _engine_at(endpoint)
        settings = DeploymentSettings(
            engine=(engine or GENERIC).name, model=model, api=api, timeout=OWN_ADDRESS_SECONDS
        )
        # Validation would put `/v1` on an address that the client uses without it.
        settings = settings.model_copy(update={"base_url": base_url})
        route = Route(model, [Deployment(model, settings, self.config, self.services, headers)])
        return self._found.put(identity, self._found.get(identity) or route) if engine else route

    def offered(self) -> list[Route]:
        """The configured names or, with none, the models of each provider whose key is set."""
        if self.routes or not self.config.catalogue:
            return sorted(
                self.routes.values(), key=lambda route: route.name not in self.config.routes
            )
        return [self.resolve(name) for name in catalogue.model_names(providers_with_keys())]

    def left_until_needed(self, deployment: Deployment) -> bool:
        """Where asking for a model's window loads it, several are not all asked up front."""
        return deployment.engine.loads_when_asked and len(self.deployments) > 1

    async def left_unloaded(self, deployment: Deployment) -> bool:
        """The same for a server that says which of its models are loaded."""
        return len(self.deployments) > 1 and await deployment.is_unloaded()

    def every_deployment(self) -> list[Deployment]:
        found = (deployment for route in self._found.values() for deployment in route.deployments)
        return list(dict.fromkeys([*self.deployments.values(), *found]))


def _check_name(model: str) -> None:
    """It becomes a deployment's, and so goes into headers, logs and the ledger."""
    if len(model) > MAX_NAME_LENGTH or not model.isprintable():
        raise UnknownModel(
            f"No model is named {model[:40]!r}: a name has at most {MAX_NAME_LENGTH} characters, "
            "all of them printable."
        )


async def _engine_at(endpoint: Endpoint) -> Engine | None:
    """None where the server may yet say: it is down, or still loading."""
    try:
        return (await identify(endpoint))[0]
    except UpstreamFailed as error:
        failure = error.failure
        unanswered = failure.kind in ("timeout", "overload", "rate_limit") or not failure.status
        return None if unanswered else GENERIC
