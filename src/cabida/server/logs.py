"""The gateway's log, on standard error: lines for people, or JSON for machines."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from cabida.wire import jsonio

MOST_HELD = 10


class JsonFormatter(logging.Formatter):
    """One object a line. A decision carries its whole record under `request`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if decision := record.__dict__.get("cabida"):
            line["request"] = decision
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return jsonio.dumps(line).decode()


def configure_logging(log_format: str) -> None:
    """Libraries' warnings go the same way, so that a JSON log holds nothing else."""
    # Neither format shows these, and every line would pay to look them up.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S")
    handler.setFormatter(JsonFormatter() if log_format == "json" else text)
    logging.getLogger().addHandler(handler)
    logging.captureWarnings(True)
    logging.getLogger("cabida").setLevel(logging.INFO)


@contextmanager
def held_warnings() -> Iterator[deque[str]]:
    """Print nothing, and keep the latest warnings, while another program has the terminal."""
    held: deque[str] = deque(maxlen=MOST_HELD)

    class Holder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (line := self.format(record)) not in held:
                held.append(line)

    holder = Holder(logging.WARNING)
    logging.getLogger().addHandler(holder)
    logging.captureWarnings(True)
    try:
        yield held
    finally:
        logging.getLogger().removeHandler(holder)
