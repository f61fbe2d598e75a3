"""What an attempt is charged for: the upstream's report, so far as it is possible."""

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.reply import NO_CHARGES, Charges, ModelRun, Usage

BYTES_PER_TOKEN = 3
HIDDEN_TOKENS = 16_384
"""The most that a provider is taken to add to a prompt."""
MAX_OUTPUT = 131_072
MAX_WINDOW = 2**21
MAX_ROUNDS = 16
"""Of a provider's own tools, each of which reads the prompt and writes again."""
MAX_SEARCHES = 256


class Allowance(Struct, frozen=True):
    """What a request allows."""

    counted: int
    bound: int
    output: int
    """Over all its choices: its cap or, with none, the room that it has."""
    size: int
    """In bytes. No token of text is shorter than one."""
    plain: bool
    """All that the model reads is in the request, as text."""
    window: int | None


def billable_usage(usage: Usage | None, asked: Allowance, written: int, completed: bool) -> Usage:
    """Our own count stands in for a missing figure, and the reserve for an impossible one."""
    usage = usage or Usage()
    output = usage.output_tokens
    if output is None or not completed:
        # An interrupted stream has reported at most its first token.
        output = max(output or 0, -(-written // BYTES_PER_TOKEN))
    given = usage.input_tokens or asked.counted
    if given != usage.input_tokens or output != usage.output_tokens:
        usage = replace(usage, input_tokens=given, output_tokens=output)
    cached = usage.cached_tokens + usage.cache_write_tokens
    usual = cached <= given <= asked.bound and output <= asked.output
    return usage if usual and usage.charges == NO_CHARGES else _clamp_usage(usage, asked, written)


def _clamp_usage(usage: Usage, asked: Allowance, written: int) -> Usage:
    charges, rounds = usage.charges, 1 if asked.plain and not usage.charges.steps else MAX_ROUNDS
    text = max(asked.size, 2 * asked.bound) + HIDDEN_TOKENS
    most_given = rounds * (text if asked.plain else max(text, asked.window or MAX_WINDOW))
    # Some providers reason outside the cap, and a server that ignores it shows as much.
    reasoned = usage.reasoning_tokens if 0 <= usage.reasoning_tokens <= MAX_OUTPUT else 0
    most_output = rounds * max(asked.output, written) + reasoned

    def clamp(usage: Usage, charges: Charges) -> Usage:
        given, output = max(0, usage.input_tokens or 0), max(0, usage.output_tokens or 0)
        given = given if given <= most_given else asked.bound
        output = output if output <= most_output else asked.output
        read = min(max(0, usage.cached_tokens), given)
        wrote = min(max(0, usage.cache_write_tokens), given - read)
        return Usage(given, output, read, wrote, min(reasoned, output), charges)

    steps = charges.steps and tuple(
        ModelRun(step.model, clamp(step.usage, _clamp_charges(step.usage.charges)))
        for step in charges.steps[:MAX_ROUNDS]
    )
    return clamp(usage, replace(_clamp_charges(charges), steps=steps))


def _clamp_charges(charges: Charges) -> Charges:
    tokens = ("hour_write_tokens", "audio_input_tokens", "audio_output_tokens")
    searches = {name: getattr(charges, name) for name in ("web_searches", "file_searches")}
    return replace(
        charges,
        **{name: max(0, getattr(charges, name)) for name in tokens},
        **{name: made if 0 <= made <= MAX_SEARCHES else 0 for name, made in searches.items()},
    )
