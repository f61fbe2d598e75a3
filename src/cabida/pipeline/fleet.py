"""Turn a request's `model` into the deployments that may serve it."""

from __future__ import annotations

import os
from dataclasses import dataclass

from cabida.config import catalogue
from cabida.config.presets import PRESETS
from cabida.config.schema import Config, DeploymentSettings, RouteSettings
from cabida.core.errors import ConfigError, InvalidRequest, UnknownModel, suggest
from cabida.pipeline.deployment import Deployment, today
from cabida.upstream.endpoint import Connections

MAX_CATALOGUE_DEPLOYMENTS = 512
_LISTED = "`/v1/models` and `cabida models` list the names."


@dataclass(frozen=True)
class Route:
    name: str
    deployments: tuple[Deployment, ...]
    settings: RouteSettings

    @classmethod
    def over(cls, name: str, *deployments: Deployment) -> Route:
        names = tuple(deployment.name for deployment in deployments)
        return cls(name, deployments, RouteSettings(deployments=names))

    @property
    def timeout(self) -> float:
        """By default there is time for every deployment to time out in turn."""
        return self.settings.timeout or sum(each.settings.timeout for each in self.deployments)


class Fleet:
    """Everything that one version of the configuration offers."""

    def __init__(self, config: Config, connections: Connections, previous: Fleet | None) -> None:
        self.config = config
        self._connections = connections
        self.deployments = {
            name: self._carried_over(previous, name, settings)
            or Deployment(name, settings, config, connections)
            for name, settings in config.deployments.items()
        }
        self.routes = {name: Route.over(name, each) for name, each in self.deployments.items()}
        for name, settings in config.routes.items():
            members = tuple(self.deployments[each] for each in dict.fromkeys(settings.deployments))
            self.routes[name] = Route(name, members, settings)
        self._found: dict[str, Route] = {}

    def _carried_over(
        self, previous: Fleet | None, name: str, settings: DeploymentSettings
    ) -> Deployment | None:
        """An unchanged deployment keeps its caches and what it has learned."""
        if previous is None or previous.config.deployments.get(name) != settings:
            return None
        old, new = previous.config, self.config
        same = (old.limits, old.stale_after_days) == (new.limits, new.stale_after_days)
        return previous.deployments[name] if same else None

    def resolve(self, model: str | None) -> Route:
        if not model:
            return self._default()
        if route := self.routes.get(model) or self._found.get(model):
            return route
        route = self._by_model(model) or self._from_catalogue(model)
        if route is None:
            shown = model[:100]
            hint = suggest(shown, self.names()) or suggest(shown, catalogue.model_names())
            message = f"No route, deployment or model is named {shown!r}.{hint}"
            raise UnknownModel(f"{message} {_LISTED}" if self.routes else message)
        if len(self._found) >= MAX_CATALOGUE_DEPLOYMENTS:
            del self._found[next(iter(self._found))]
        self._found[model] = route
        return route

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.routes, *(d.model for d in self.deployments.values())]))

    def offered(self) -> list[Route]:
        """The configured names or, with none, the models of each provider whose key is set."""
        if self.routes:
            return sorted(
                self.routes.values(), key=lambda each: each.name not in self.config.routes
            )
        providers = providers_with_keys()
        return [
            self.resolve(name)
            for name in (catalogue.model_names() if providers else ())
            if (facts := catalogue.lookup(name, None, today())) and facts.provider in providers
        ]

    def left_until_needed(self, deployment: Deployment) -> bool:
        """Asking Ollama for a model's window loads it, so several are not all asked up front."""
        return deployment.settings.engine == "ollama" and len(self.deployments) > 1

    def every_deployment(self) -> list[Deployment]:
        found = (each for route in self._found.values() for each in route.deployments)
        return list(dict.fromkeys([*self.deployments.values(), *found]))

    def _default(self) -> Route:
        if len(self.config.routes) == 1:
            return self.routes[next(iter(self.config.routes))]
        if len(self.deployments) == 1:
            return self.routes[next(iter(self.deployments))]
        if self.deployments and not self.config.routes:
            return Route.over("", *self.deployments.values())
        if self.routes:
            raise InvalidRequest(f"The request names no model, and there are several. {_LISTED}")
        raise InvalidRequest(
            f"The request names no model, and {self.config.path or 'the configuration'} has no "
            "deployments. Name a model such as gpt-4o, or run `cabida init`."
        )

    def _by_model(self, model: str) -> Route | None:
        spellings = (model, f"{model}:latest", model.removesuffix(":latest"))
        serving = [each for each in self.deployments.values() if each.model in spellings]
        return Route.over(model, *serving) if serving else None

    def _from_catalogue(self, model: str) -> Route | None:
        engine, slash, name = model.partition("/")
        if not (slash and engine in PRESETS and PRESETS[engine].key_env):
            engine, name = "", model
        facts = catalogue.lookup(name, engine or None, today())
        if facts is None and engine:
            name, facts = model, catalogue.lookup(model, None, today())
        if facts is None:
            return None
        settings = DeploymentSettings(engine=facts.provider, model=name)
        return Route.over(model, Deployment(model, settings, self.config, self._connections))

    def deployment(self, name: str | None) -> Deployment:
        route = self.resolve(name)
        if len(route.deployments) > 1:
            members = ", ".join(each.name for each in route.deployments)
            raise ConfigError(f"Name one deployment: {members}.")
        return route.deployments[0]


def providers_with_keys() -> list[str]:
    return [name for name, each in PRESETS.items() if each.key_env and os.environ.get(each.key_env)]
