from tests.contracts.conftest import cli

__all__ = ["cli"]
