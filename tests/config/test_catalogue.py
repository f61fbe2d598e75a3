import subprocess
import sys
from datetime import UTC, date, datetime

import pytest
from genai_prices import Usage as TheirUsage
from genai_prices import __version__, calc_price

from cabida.config.catalogue import find_provider, lookup, model_names
from cabida.core.reply import Usage

TODAY = date(2026, 12, 25)


def test_a_bare_name_gives_window_caps_price_and_sources():
    facts = lookup("gpt-4o", None, TODAY)

    assert (facts.provider, facts.context_window) == ("openai", 128_000)
    assert (facts.max_output_tokens, facts.tools, facts.images) == (16_384, True, True)
    assert (facts.price.rates.input, facts.price.rates.cached_input) == (2.5, 1.25)
    assert facts.price.source == facts.window_source == f"genai-prices {__version__}"
    assert facts.verified_date == TODAY


@pytest.mark.parametrize(
    ("model", "provider", "window", "cap", "shared"),
    [
        ("gpt-5", None, 400_000, 272_000, True),
        ("gpt-5", "azure", 400_000, 272_000, True),
        ("openai/gpt-5", "openrouter", 400_000, 272_000, True),
        ("gpt-5-chat-latest", None, 128_000, None, True),
        ("ft:gpt-4o-2024-08-06:acme::x1", None, 128_000, None, True),
        ("gemini-2.5-pro", None, 1_048_576, 1_048_576, False),
    ],
)
def test_the_input_cap_is_apart_from_the_window(model, provider, window, cap, shared):
    facts = lookup(model, provider, TODAY)

    assert (facts.context_window, facts.max_input_tokens) == (window, cap)
    assert facts.output_shares_window is shared


@pytest.mark.parametrize(
    ("spelling", "name", "provider"),
    [
        ("gpt-4o-2024-08-06", "gpt-4o", "openai"),
        (" GPT-4o-latest", "gpt-4o", "openai"),
        ("claude-sonnet-4-5-20250929", "claude-sonnet-4-5", "anthropic"),
        ("claude-3-5-haiku-20241022", "claude-3-5-haiku-latest", "anthropic"),
        ("models/gemini-2.0-flash-001", "gemini-2.0-flash", "gemini"),
        ("gemini-2.5-pro-preview-03-25", "gemini-2.5-pro", "gemini"),
        ("deepseek-chat", "deepseek-chat", "deepseek"),
        ("llama-3.3-70b-versatile", "llama-3.3-70b-versatile", "groq"),
        ("anthropic/claude-sonnet-4.5", "anthropic/claude-sonnet-4.5", "openrouter"),
    ],
)
def test_dated_and_latest_spellings_resolve(spelling, name, provider):
    facts = lookup(spelling, None, TODAY)

    assert (facts.name, facts.provider) == (name, provider)


@pytest.mark.parametrize(
    "typo",
    [
        "gpt-4oo",
        "gpt-4o-minni",
        "gpt-4o-preview",
        "gpt-4o-2024-13-45",
        "gpt-5-nano-banana",
        "claude-sonnet-4-55",
        "gemini-2.5-proo",
        "deepseek-chatt",
        "ft:",
        "",
        "gpt-4o" + "-latest" * 5_000,
    ],
    ids=lambda typo: typo[:24],
)
def test_a_typo_does_not_resolve(typo):
    assert lookup(typo, None, TODAY) is None


@pytest.mark.parametrize("provider", ["anthropic", "llama.cpp"])
def test_another_providers_model_does_not_resolve(provider):
    assert lookup("gpt-4o", provider, TODAY) is None


@pytest.mark.parametrize("prompt", [1_000, 200_000, 200_001])
@pytest.mark.parametrize(
    ("model", "day"), [("claude-sonnet-4-5", TODAY), ("o3", date(2025, 5, 1)), ("o3", TODAY)]
)
def test_tiered_cached_and_dated_prices_cost_what_genai_prices_says(model, day, prompt):
    theirs = calc_price(
        TheirUsage(input_tokens=prompt, cache_read_tokens=400, output_tokens=70),
        model,
        genai_request_timestamp=datetime(day.year, day.month, day.day, tzinfo=UTC),
    )

    price = lookup(model, None, day).price

    usage = Usage(input_tokens=prompt, cached_tokens=400, output_tokens=70)
    assert price.cost(usage) == theirs.total_price * 10**9


def test_a_tuned_model_does_not_borrow_its_bases_price():
    assert lookup("ft:gpt-4.1-2025-04-14:acme::x1", None, TODAY).price is None


def test_every_suggested_name_resolves_to_a_window():
    names = model_names()

    assert "gpt-4o-mini" in names
    assert [
        name for name in names if not lookup(*find_provider(name)[::-1], TODAY).context_window
    ] == []


def test_importing_the_catalogue_loads_no_prices():
    script = "import sys, cabida.config.catalogue; print('genai_prices' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
