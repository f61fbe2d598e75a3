"""`${NAME}` in the configuration, which keeps secrets and addresses out of the file."""

import os
import re
from collections.abc import Mapping

from cabida.upstream.redaction import MIN_SECRET_LENGTH

REFERENCE = re.compile(r"\$(\$?)\{(?:process\.env\.|env[.:](?!-))?(\w+)(?::-([^{}]*))?\}")
_REFERENCE_OR_OPENING = re.compile(REFERENCE.pattern + r"|\$?\$\{")
# As LiteLLM, JavaScript and a shell name a variable.
_WHOLE_VALUE = re.compile(r"(?:os\.environ/|process\.env\.|\$(?=[A-Z_]+[A-Z\d_]*$))(\w+)")


def respell(text: str) -> str:
    """Write a value that only names a variable, in another tool's way, as `${NAME}`."""
    return f"${{{found[1]}}}" if (found := _WHOLE_VALUE.fullmatch(text)) else text


def fill(text: str, used: dict[str, str] | None = None) -> str:
    """Fill in variables, and note them in `used`. A `ValueError` completes "KEY ..."."""

    def look_up(match: re.Match[str]) -> str:
        _, name, default = match.groups()
        if match[0].startswith("$$"):
            return match[0][1:]
        if not name:
            # The text is not echoed, because it may be a password.
            raise ValueError(
                "has a ${ that is not ${NAME} or ${NAME:-default}; a literal one is $${"
            )
        if value := os.environ.get(name, "").strip():
            if used is not None:
                used[name] = value
            return value
        if default is None:
            raise ValueError(f"uses ${{{name}}}, which is not set")
        return str(default)

    return _REFERENCE_OR_OPENING.sub(look_up, respell(text))


def conceal(text: str, used: Mapping[str, str]) -> str:
    """Put `${NAME}` back for each value that is long enough to be a secret."""
    names = {value.rstrip("/"): name for name, value in used.items()}
    values = sorted((v for v in names if len(v) >= MIN_SECRET_LENGTH), key=len, reverse=True)
    pattern = "|".join(map(re.escape, values))
    return re.sub(pattern, lambda match: f"${{{names[match[0]]}}}", text) if values else text
