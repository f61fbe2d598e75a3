"""A deployment's settings, joined with what the catalogue, its engine and experience say."""

import re
from collections.abc import Mapping
from fractions import Fraction

from msgspec import Struct
from msgspec.structs import replace

from cabida.clock import today
from cabida.config import catalogue
from cabida.config.deployment_settings import DeploymentSettings, WindowSetting
from cabida.config.profiles import find_profile
from cabida.config.schema import Config
from cabida.core.admission import Envelope
from cabida.core.money import Price, Rates
from cabida.core.windows import Figure, Windows
from cabida.counting.drift import Widening
from cabida.engines import ENGINES, Engine
from cabida.engines.generic import Facts
from cabida.engines.quirks.profile import Profile

CHECKS_TURNS = re.compile("roles must alternate|alphanumeric strings with length 9")
"""A chat template's own refusals, which show its rule whatever the model is called."""
FREE = Price(rates=Rates(input=0, output=0), source="self-hosted")
_EMBEDDING_MODEL = re.compile(r"embed|minilm|mpnet|\b(bge|e5|gte|voyage)\b", re.IGNORECASE)


class Snapshot(Struct, frozen=True, kw_only=True):
    facts: Facts
    model: str
    serving: str | None
    """What the engine says that it serves, which a measurement is tied to."""
    windows: Windows
    envelope: Envelope
    profile: Profile
    structured_output: bool
    catalogued: bool
    stale: bool
    tools: bool | None
    images: bool | None
    """Whether it takes them, where anyone has said."""
    prompts_tools: bool | None
    """Its tools are written into the prompt. None is for only if its template drops them."""
    shared_window: int | None
    """The tokens that all its requests in flight must share, if they do."""
    local_drift: Widening | None = None
    engine_drift: Widening | None = None

    @property
    def embeds(self) -> bool:
        """It makes embeddings, by its engine's word or by its model's name."""
        return self.facts.embeds or bool(_EMBEDDING_MODEL.search(self.model))


def build_snapshot(
    name: str, settings: DeploymentSettings, config: Config, facts: Facts, limits: Mapping[str, int]
) -> Snapshot:
    """`limits` are those that refusals have taught: `window`, `input` and `rate`."""
    model = settings.model or facts.model or name
    engine = ENGINES[settings.engine].serving(model, settings.api)
    # Other servers are asked only while their window is unknown, so their word comes and goes.
    serving, listed, price = settings.model, None, None
    if engine.self_hosted:
        serving = f"{facts.model}@{facts.revision[:12]}" if facts.revision else facts.model
        price = FREE
    elif listed := catalogue.lookup(model, engine.name if engine.hosted else None, today()):
        price = listed.price
    if settings.price:
        price = Price(rates=Rates(**settings.price.model_dump()))
    windows = _build_windows(settings, listed, facts, limits.get("window"))
    stale = [
        f"The {kind} window of {name} is stale: it {why}."
        for kind, figure in windows.known.items()
        if (why := figure.staleness(today(), config.stale_after_days, serving))
    ]
    window, reserve = windows.in_force, settings.reserved_output
    unknown = (
        f"No window is known for {name}, so nothing is too long for it. "
        "State served_context_window, or run `cabida probe`."
    )
    sizes = {kind: figure.tokens for kind, figure in windows.known.items()}
    listed_window = listed.context_window if listed else None
    # A stated window outranks the catalogue, and so does it the cap that goes with it.
    outranked = window and window > (listed_window or window)
    listed_input = listed.max_input_tokens if listed and not outranked else None
    served = facts.served_window or sizes.get("served")
    own_limit = served or listed_window or sizes.get("marketed")
    separate_output = listed and not listed.output_shares_window and window == listed_window
    envelope = Envelope(
        deployment=name,
        window=window,
        marketed=sizes.get("marketed"),
        real=sizes.get("real"),
        max_input_tokens=_least(settings.max_input_tokens or listed_input, limits.get("input")),
        max_output_tokens=settings.max_output_tokens
        or (listed.max_output_tokens if listed else None)
        or facts.max_output_tokens,
        tokens_per_minute=_least(settings.tokens_per_minute, limits.get("rate")),
        rate_counts_output=engine.rate_counts_output,
        output_shares_window=not separate_output,
        stops_at_window=window is None or (window == own_limit and not engine.truncates),
        reserve=Fraction(reserve[:-1]) / 100 if isinstance(reserve, str) else reserve,
        margin=settings.margin,
        price=price,
        warnings=tuple(stale) if window else (unknown,),
    )
    profile = _build_profile(settings, engine, model, facts)
    shares = facts.slots > 1 if settings.shared_window is None else settings.shared_window
    prompts_tools = _decide_prompting(settings, engine, facts)
    return Snapshot(
        facts=facts,
        model=model,
        serving=serving,
        windows=windows,
        envelope=envelope,
        profile=profile,
        structured_output=bool(
            _first_known(settings.structured_output, profile.schemas, engine.structured_output)
        ),
        catalogued=listed is not None,
        stale=bool(stale),
        tools=prompts_tools or _first_known(settings.tools, facts.tools, listed and listed.tools),
        prompts_tools=prompts_tools,
        images=_first_known(settings.images, facts.images, listed and listed.images),
        shared_window=served if shares else None,
    )


def _decide_prompting(settings: DeploymentSettings, engine: Engine, facts: Facts) -> bool | None:
    if settings.tools is not None:
        return settings.tools == "prompt"
    if facts.tools is not None:
        return not facts.tools
    # A provider has its own way with tools, whatever the template that we count with does.
    has_template = engine.self_hosted or (settings.tokenizer and not engine.hosted)
    return None if has_template else False


def _build_profile(
    settings: DeploymentSettings, engine: Engine, model: str, facts: Facts
) -> Profile:
    """The provider's own word on a model outranks our rules for names like it."""
    profile = find_profile(engine.maker_of(model, settings.api or engine.api), model)
    if facts.efforts is not None:
        profile = replace(profile, efforts=facts.efforts)
    if facts.template and CHECKS_TURNS.search(facts.template):
        profile = replace(profile, turns="alternating")
    refused = engine.refuses_schemas and not settings.structured_output
    schemas = False if refused else facts.schemas
    return profile if schemas is None else replace(profile, schemas=schemas)


def _build_windows(
    settings: DeploymentSettings,
    listed: catalogue.ModelFacts | None,
    facts: Facts,
    learned: int | None,
) -> Windows:
    marketed = _read_setting(settings.marketed_context_window)
    if not marketed and listed and listed.context_window:
        marketed = Figure(listed.context_window, listed.window_source, listed.verified_date)
    # An engine may stretch a model past its trained length, and then that is no limit.
    trained = facts.trained_window
    if not marketed and trained and trained >= (facts.served_window or 0):
        marketed = Figure(trained, "the model's metadata")
    served = (
        _read_setting(settings.served_context_window),
        Figure(facts.served_window, "the engine") if facts.served_window else None,
        Figure(learned, "an overflow error") if learned else None,
    )
    smallest = min(filter(None, served), key=lambda figure: figure.tokens, default=None)
    real = settings.real_context_window
    return Windows(marketed, smallest, None if real and real.at_least else _read_setting(real))


def _read_setting(setting: WindowSetting | None) -> Figure | None:
    if setting is None:
        return None
    source = setting.source or "configuration"
    return Figure(setting.tokens, source, setting.verified_date, setting.model)


def _least(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)


def _first_known(*claims: object) -> bool | None:
    return next((bool(claim) for claim in claims if claim is not None), None)
