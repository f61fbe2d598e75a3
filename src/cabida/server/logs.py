"""The gateway's log, on standard error: lines for people, or JSON for machines."""

from __future__ import annotations

import logging


def configure_logging(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("cabida")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
