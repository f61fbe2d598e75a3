"""What a contract makes of an answer, for type checkers."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    # With a default, a bare `Contract` or `Result` is still a whole type. Python 3.11 has none.
    from typing_extensions import TypeVar

    Output = TypeVar("Output", covariant=True, default=Any)
else:
    from typing import TypeVar

    Output = TypeVar("Output", covariant=True)
