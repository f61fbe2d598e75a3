"""The configuration of a run's gateway: the user's, with every model name led to one route."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from cabida.agents.agent import KEY_ENV
from cabida.config.access import KeySettings
from cabida.config.deployment_settings import DeploymentSettings
from cabida.config.route_settings import FitSettings, RouteSettings, ToolSettings
from cabida.config.schema import Config
from cabida.fleet.routes import Route

DRAIN_SECONDS = 0.5
"""Once the agent has gone, nobody is waiting for an answer."""
_FLOOR = {"lower_output_cap": "first", "raise_output_cap": True}
"""The reserve is only a floor: an answer gets the room that is free, whatever its cap."""


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    route: str
    model: str
    """What the agent is told. With a name that it knows, it would assume a window and tools."""
    members: tuple[str, ...]
    from_catalogue: dict[str, DeploymentSettings]
    fit: bool
    denied_tools: tuple[str, ...]

    @classmethod
    def of(
        cls, config: Config, route: Route, *, fit: bool, denied_tools: tuple[str, ...]
    ) -> RunConfig:
        taken = {*config.routes, *config.deployments}
        name = route.name or _pick_unused_name("auto", taken)
        return cls(
            route=name,
            model=_pick_unused_name("cabida", taken),
            members=route.names,
            from_catalogue={
                member.name: member.settings
                for member in route.deployments
                if member.name not in taken
            },
            fit=fit,
            denied_tools=denied_tools,
        )

    def apply(self, config: Config) -> Config:
        """Derive the run's configuration from the user's."""
        deployments = self.from_catalogue | config.deployments
        route = config.routes.get(self.route) or RouteSettings(deployments=self.members)
        # The first pattern that matches wins, and none of the user's may take our own name.
        aliases = {self.model: self.route, **config.aliases} | {self.model: self.route}
        aliases.setdefault("*", self.route)
        own_key = {_pick_unused_name("run", config.keys): KeySettings(key_env=KEY_ENV)}
        changes = {
            "catalogue": False,
            "deployments": deployments,
            "routes": config.routes | {self.route: self._adapt_route(route)},
            "aliases": aliases,
            "keys": own_key,
            "allowed_hosts": (),
            "allowed_origins": (),
            "teams": {},
            "alerts": None,
            "limits": config.limits.model_copy(update={"drain_timeout": DRAIN_SECONDS}),
        }
        return config.model_copy(update=changes)

    def _adapt_route(self, route: RouteSettings) -> RouteSettings:
        fit = (route.fit or FitSettings()) if self.fit else None
        tools = route.tools
        if self.denied_tools:
            tools = tools or ToolSettings()
            tools = tools.model_copy(update={"deny": tools.deny + self.denied_tools})
        checks = "lenient" if route.check_tools is None else route.check_tools
        unstated = {
            key: value for key, value in _FLOOR.items() if key not in route.model_fields_set
        }
        return route.model_copy(
            update={"fit": fit, "tools": tools, "check_tools": checks, **unstated}
        )


def lowers_any_cap(route: Route) -> bool:
    """Will a run on this route lower a cap of any size to one that its deployment takes?"""
    stated = route.settings.model_dump(include={*_FLOOR}, exclude_unset=True)
    limits = ((member.engine.hosted, member.snapshot.envelope) for member in route.deployments)
    return _FLOOR | stated == _FLOOR and all(
        envelope.window and (envelope.max_output_tokens or not hosted)
        for hosted, envelope in limits
    )


def _pick_unused_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
