"""Nothing reaches a model unmeasured, and nothing leaves it unchecked.

These names are the public API; every submodule but `testing` is private.
Each loads on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cabida import testing
    from cabida.client.async_client import Cabida
    from cabida.client.batch import Item
    from cabida.client.embeddings import Embeddings
    from cabida.client.partials import Partial
    from cabida.client.room import Packed
    from cabida.client.streams import AsyncStream
    from cabida.client.sync_client import Stream, SyncCabida
    from cabida.config.contract_files import load_contract
    from cabida.contracts import Contract, Finding, Outcome
    from cabida.core.errors import (
        CabidaError,
        ConfigError,
        InvalidRequest,
        OutputRejected,
        RequestRejected,
        UpstreamError,
    )
    from cabida.core.reply import Usage
    from cabida.core.verdict import Cut, Plan, Suggestion, Verdict
    from cabida.pipeline.result import Result, ToolCall
    from cabida.sdk import async_http_client, http_client

    __version__: str

__all__ = [
    "AsyncStream",
    "Cabida",
    "CabidaError",
    "ConfigError",
    "Contract",
    "Cut",
    "Embeddings",
    "Finding",
    "InvalidRequest",
    "Item",
    "Outcome",
    "OutputRejected",
    "Packed",
    "Partial",
    "Plan",
    "RequestRejected",
    "Result",
    "Stream",
    "Suggestion",
    "SyncCabida",
    "ToolCall",
    "UpstreamError",
    "Usage",
    "Verdict",
    "async_http_client",
    "http_client",
    "load_contract",
    "testing",
]

_HOMES = {
    "Cabida": "client.async_client",
    "SyncCabida": "client.sync_client",
    "AsyncStream": "client.streams",
    "Stream": "client.sync_client",
    "Embeddings": "client.embeddings",
    "Item": "client.batch",
    "Packed": "client.room",
    "Partial": "client.partials",
    "load_contract": "config.contract_files",
    "Contract": "contracts",
    "Finding": "contracts",
    "Outcome": "contracts",
    "Usage": "core.reply",
    "Plan": "core.verdict",
    "Verdict": "core.verdict",
    "Suggestion": "core.verdict",
    "Cut": "core.verdict",
    "Result": "pipeline.result",
    "ToolCall": "pipeline.result",
    "http_client": "sdk",
    "async_http_client": "sdk",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("cabida")
        if name == "testing":
            return import_module("cabida.testing")
        if name not in __all__:
            raise AttributeError(f"module 'cabida' has no attribute {name!r}")
        return getattr(import_module(f"cabida.{_HOMES.get(name, 'core.errors')}"), name)

    def __dir__() -> list[str]:
        return __all__
