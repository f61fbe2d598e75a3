"""The gateway's log, on standard error: lines for people, or JSON for machines."""

import logging
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from cabida import jsonio

MAX_HELD_WARNINGS = 10


class TextFormatter(logging.Formatter):
    """Formats a line of text. An exception's message is left out, as it may quote a prompt."""

    def formatException(self, ei: Any) -> str:
        error = ei[1]
        lines = ["Traceback (most recent call last):\n"]
        lines += traceback.format_tb(ei[2])
        causes = [type(error).__qualname__]
        while error and (error := error.__cause__ or error.__context__) and len(causes) < 5:
            causes.append(type(error).__qualname__)
        return "".join(lines) + ", after ".join(causes)

    def format(self, record: logging.LogRecord) -> str:
        if record.name == "asyncio":
            record.msg = str(record.msg).partition("\n")[0]  # The rest repeats the exception.
        return self.line(record)

    def line(self, record: logging.LogRecord) -> str:
        return super().format(record)


class JsonFormatter(TextFormatter):
    """One object a line. A decision carries its whole record under `request`."""

    def line(self, record: logging.LogRecord) -> str:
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
    """Send the log to standard error, with libraries' warnings in the same format."""
    # Neither format shows these, and every line would pay to look them up.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    text = TextFormatter("%(asctime)s %(message)s", "%H:%M:%S")
    handler.setFormatter(JsonFormatter() if log_format == "json" else text)
    logging.getLogger().addHandler(handler)
    logging.captureWarnings(True)
    logging.getLogger("cabida").setLevel(logging.INFO)


@contextmanager
def hold_warnings() -> Iterator[deque[str]]:
    """Print nothing, and keep the latest warnings, while another program has the terminal."""
    held: deque[str] = deque(maxlen=MAX_HELD_WARNINGS)

    class Holder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (line := self.format(record)) not in held:
                held.append(line)

    holder = Holder(logging.WARNING)
    holder.setFormatter(TextFormatter())
    logging.getLogger().addHandler(holder)
    logging.captureWarnings(True)
    try:
        yield held
    finally:
        logging.getLogger().removeHandler(holder)
