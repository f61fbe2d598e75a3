"""Single values of `cabida.yaml`, read as people type them. A `ValueError` completes "KEY ...".

- Any value may hold `${NAME}` or `${NAME:-default}`, or be `$NAME` or `os.environ/NAME`. `$${` is a
  literal `${`. Inside braces or brackets it needs quotes: `{model: "${MODEL}"}`. A variable that is
  unset or empty is an error. Errors and `probe --save` show `${NAME}` in place of a value of six
  characters or more, but the names of models and deployments are never secret.
- Text is read as typed, even `3.10`, `0123` or `no`. `null` and `none` mean the default. Control
  characters, curly quotes and a final comma are refused, and so is what a template prints for a
  missing value: `undefined`, `None`, `NaN`, `nil` or `N/A`.
- A number may be written `128,000`, `128 000`, `1,5`, `$5`, `90s`, `10 min`, `64 MiB` or `30 days`.
  Ambiguous ones are refused: `128.000`, `128k`, `1:30`, and seconds that look like milliseconds,
  such as `60000`.
- A flag is `true`, `yes`, `on` or an opposite, in any case.
- A list of names is `[a, b]` or `a, b`. `*` and `?` work in `aliases`, `allowed_hosts`, `tools` and
  a key's `routes`, but regular expressions do not.
- A limit that is left blank is refused. Only `null`, `~` and `none` lift one.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

MIN_PRICE = 0.001
"""Below any model's price for a million tokens, and above any model's price for one."""
FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "m": 60, "h": 3600}
_BYTES = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_THOUSANDS = r"[1-9]\d{0,2}([,\s'’_]\d{3})+(\.\d+)?"


def read_number(value: Any, units: Mapping[str, float] | None = None) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    if not isinstance(value, str):
        return value
    digits = re.sub(r"\s*[a-z]+$", "", value.strip().lower())
    unit = value.strip().lower().removeprefix(digits).strip()
    scales = {"": 1, **(units or {})}
    scale = scales.get(unit) or (scales.get(unit[:-1]) if unit[1:].endswith("s") else None)
    if digits and not scale and unit in ("k", "m"):
        raise ValueError(f"is {value}, which could count in 1000s or 1024s; write it in full")
    if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", digits):
        whole = digits.replace(".", "")
        raise ValueError(f"is {value}, whose point may mark thousands; if so, write {whole}")
    if re.fullmatch(_THOUSANDS, digits):
        digits = re.sub(r"[^\d.]", "", digits)
    elif re.fullmatch(r"\d+,\d\d?|0,\d+", digits):
        digits = digits.replace(",", ".")
    if not scale or not re.fullmatch(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d+)?", digits):
        known = f", bare or in {', '.join(units)}" if units else ""
        raise ValueError(f"must be a number{known}")
    number = float(digits) * scale
    return int(number) if number.is_integer() else number


def _read_seconds(value: Any) -> Any:
    if str(value).isdecimal() and 10_000 <= int(value) < 10**6 and int(value) % 5000 == 0:
        raise ValueError(f"is in seconds, but looks like milliseconds; write {value}ms or {value}s")
    return read_number(value, _SECONDS)


def _read_dollars(value: Any) -> Any:
    if isinstance(value, str):
        value = re.sub(r"(?i)^(US\$|USD|\$)\s*|\s*(USD|\$)$", "", value)
        if re.search("(?i)[€£¥]|EUR|GBP", value):
            raise ValueError("must be in US dollars")
    return read_number(value)


def _read_price(value: Any) -> Any:
    # A price often has three decimals, and never runs to thousands.
    if isinstance(value, str):
        value = re.sub(r"^(\D*\d+)[.,](\d{3})\b", r"\1.\g<2>0", value)
    price = _read_dollars(value)
    if isinstance(price, float) and 0 < price < MIN_PRICE:
        raise ValueError(
            f"looks like a price for one token, but is for a million; write {price * 1e6:g}"
        )
    return price


def _check_variable_name(value: str) -> str:
    # The value is not echoed, because the usual mistake is to paste the key itself.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", value) or re.match(r"gsk_|AIza", value):
        raise ValueError("must name an environment variable, not hold the key itself")
    return value


def _check_text(value: str) -> str:
    if re.search(r"^[“”„‘’«`]|[,;]$|\s//", value):
        raise ValueError("has a curly quote, a comma or a // comment that would be part of it")
    if not value:
        raise ValueError("is blank")
    return value


def _check_wildcards(pattern: str) -> str:
    if re.search(r"^/.+/[a-z]*$|^\^|\$$|[|\\{]|(^|[-_/])\.[*+]", pattern):
        raise ValueError(f"has {pattern!r}, but takes names with * and ?, not regular expressions")
    return pattern


def _check_tool(pattern: str) -> str:
    if re.search(r"[\s(]|\.[*+]", pattern):
        raise ValueError(f"has {pattern!r}, but takes only tools' names, with * and ?, as in Web*")
    return pattern


def _read_host(value: str) -> str:
    parts = urlsplit(value if "://" in value else f"//{value}")
    if parts.path.strip("/") or not re.fullmatch(r"[\w*:-][\w*.:-]*", parts.hostname or ""):
        raise ValueError("must hold hosts' names, such as llm.example.com or '*.example.com'")
    return parts.netloc


def _read_origin(value: str) -> str:
    """Write it as a browser does: in lower case, with no final slash and no default port."""
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", value.lower().rstrip("/"))
    if not re.fullmatch(r"\*|[a-z][a-z+.-]*://(\[[\da-f:]+\]|[\w*.-]+)(:(\d+|\*))?", origin):
        raise ValueError("must hold origins with no path, such as https://app.example.com")
    return origin


def _check_url(value: str) -> str:
    # The value is not echoed, because a webhook's address is its password.
    if not re.fullmatch(r"https?://[^\s/?#]+\S*", value):
        raise ValueError("must be an http or https address")
    return value


def _read_percentage(value: Any) -> Any:
    number = read_number(value.rstrip("% ") if isinstance(value, str) else value)
    if isinstance(number, float) and 0 < number < 1:
        raise ValueError(f"is in percent; write {number * 100:g}")
    return number


def _split_names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in re.split(r"[,;\n]", value) if name.strip()]
    return [value] if type(value) is int else value


_Number = BeforeValidator(lambda value: read_number(value))
_Several = BeforeValidator(_split_names)
_Counted = Annotated[int, Field(gt=0, le=2**40)]
_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Integer = Annotated[int, _Number]
Whole = Annotated[int, _Number, Field(ge=0, le=2**40)]
Positive = Annotated[_Counted, _Number]
Tokens = Annotated[int, _Number, Field(gt=0, le=2**30)]
Bytes = Annotated[_Counted, BeforeValidator(lambda value: read_number(value, _BYTES))]
Days = Annotated[_Counted, BeforeValidator(lambda value: read_number(value, {"d": 1, "day": 1}))]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_read_seconds)]
Dollars = Annotated[_Amount, BeforeValidator(_read_dollars)]
DollarsPerMillion = Annotated[_Amount, BeforeValidator(_read_price)]
VariableName = Annotated[str, AfterValidator(_check_variable_name)]
Text = Annotated[str, AfterValidator(_check_text)]
Pattern = Annotated[Text, AfterValidator(_check_wildcards)]
Names = Annotated[tuple[str, ...], _Several]
Patterns = Annotated[tuple[Pattern, ...], _Several]
ToolPatterns = Annotated[tuple[Annotated[Pattern, AfterValidator(_check_tool)], ...], _Several]
Hosts = Annotated[tuple[Annotated[str, AfterValidator(_read_host)], ...], _Several]
Origins = Annotated[tuple[Annotated[str, AfterValidator(_read_origin)], ...], _Several]
Url = Annotated[Text, AfterValidator(_check_url)]
_Percentage = Annotated[int, BeforeValidator(_read_percentage), Field(gt=0, le=100)]
Percentages = Annotated[tuple[_Percentage, ...], _Several]
