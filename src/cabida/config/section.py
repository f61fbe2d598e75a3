"""What every section of `cabida.yaml` has in common."""

from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

NOTHING = ("null", "none")
_SYNONYMS = {
    **dict.fromkeys(("daily", "1d"), "day"),
    **dict.fromkeys(("weekly", "7d", "1w"), "week"),
    **dict.fromkeys(("monthly", "1mo"), "month"),
}

T = TypeVar("T")


def _read_word(value: Any) -> Any:
    return _SYNONYMS.get(value.lower(), value.lower()) if isinstance(value, str) else value


Word = Annotated[T, BeforeValidator(_read_word)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)
    NEVER_BLANK: ClassVar[tuple[str, ...]] = ()
    """Limits, which a blank would lift."""

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, given: Any) -> Any:
        """A `null` is kept where that is the default, to tell it from a line that was lost."""
        if not isinstance(given, dict):
            return {} if given in (None, "") else given
        stated = {}
        for key, value in given.items():
            if key not in cls.model_fields:
                stated[key] = value
            elif value == "" and key in cls.NEVER_BLANK:
                raise ValueError(f"has a blank `{key}`. Give it a value, or null for no limit")
            elif cls.model_fields[key].default is None and value != "":
                # In a list of what is allowed, "none" must not come to mean everything.
                nothing = str(value).lower() in NOTHING and key not in ("routes", "allow")
                stated[key] = None if nothing else value
            elif value not in (None, ""):
                stated[key] = value
        return stated
