"""A route, as `/v1/models` shows it."""

from cabida.core.conversation import Json
from cabida.fleet.overview import describe
from cabida.fleet.routes import Fleet, Key, Route
from cabida.store.limits import Scope


async def model_entry(fleet: Fleet, route: Route, key: Key | None = None) -> Json:
    """A route is as wide as its widest deployment. Clients read the window under various names."""
    lazy = all(map(fleet.left_until_needed, route.deployments))
    described = await describe(
        fleet, route.deployments, Scope(key.name if key else ""), offline=lazy
    )
    widest = max(described, key=lambda entry: entry["input_limit"] or 0)
    windows = ("marketed_context_window", "served_context_window", "real_context_window")
    return {
        "id": route.name,
        "object": "model",
        "type": "model",
        "display_name": route.name,
        "created": 0,
        "created_at": "1970-01-01T00:00:00Z",
        "owned_by": "cabida",
        "context_window": widest["window"],
        "context_length": widest["window"],
        "max_input_tokens": widest["input_limit"],
        "input_limit": widest["input_limit"],
        "max_output_tokens": widest["max_output_tokens"],
        **{name: widest[name] for name in windows},
        "deployments": [entry["deployment"] for entry in described],
    }
