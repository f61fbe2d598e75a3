"""Settings that a model refuses. A hint is left out; a demand rules the deployment out."""

from cabida.core.change import Change, list_names
from cabida.core.conversation import Json
from cabida.core.errors import Untranslatable
from cabida.engines.quirks.transforms import Target, Transform
from cabida.wire.body_edits import Edit, without

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty")
_EFFORT_WITHIN = {"responses": "reasoning", "messages": "output_config"}


def leave_out(*keys: str) -> Transform:
    def edit(body: Json, target: Target) -> Edit | None:
        if not (present := [key for key in keys if key in body]):
            return None
        change = Change("settings", f"left out the {list_names('setting', present)}")
        return Edit(without(body, present), change)

    return edit


def sampling(body: Json, target: Target) -> Edit | None:
    rule, effort = target.profile.sampling, _read_effort(body, target)
    reasons = target.profile.reasons_unasked if effort is None else effort != "none"
    if rule == "none" or (rule == "unless_reasoning" and reasons):
        return drop_sampling(body, target)
    return leave_out("top_p")(body, target) if rule == "one" and "temperature" in body else None


drop_sampling = leave_out(*_SAMPLING)


def effort(body: Json, target: Target) -> Edit | None:
    """The most that the model takes without passing what was asked, or else its least."""
    offered = target.profile.efforts
    asked = _read_effort(body, target)
    within = _EFFORT_WITHIN.get(target.api)
    if offered == () and target.api == "responses":
        return _drop_reasoning_settings(body)
    if offered is None or asked not in EFFORTS or asked in offered:
        return None
    lower = [level for level in offered if EFFORTS.index(level) < EFFORTS.index(asked)]
    # Some reasoning is nearer to what was asked than none is.
    given = next((level for level in (*lower[::-1], *offered) if level != "none"), None)
    phrase = f"set the effort to {given}" if given else "left out the effort"
    key, node = ("effort", body[within]) if within else ("reasoning_effort", body)
    node = node | {key: given} if given else without(node, [key])
    if within:
        node = body | {within: node} if node else without(body, [within])
    return Edit(node, Change("settings", phrase))


def refuse_forced_tools(body: Json, target: Target) -> Edit | None:
    choice, thinking = body.get("tool_choice"), body.get("thinking")
    mode = choice.get("type") if isinstance(choice, dict) else choice
    # DeepSeek refuses it only while it thinks.
    unthinking = target.api == "chat" and thinking == {"type": "disabled"}
    if mode in ("required", "any", "tool", "function") and not (
        target.profile.forced_tools or unthinking
    ):
        raise Untranslatable("This model cannot be made to call a tool.")
    return None


def refuse_stop_sequences(body: Json, target: Target) -> Edit | None:
    if body.get("stop") and not target.profile.stop_sequences:
        raise Untranslatable("This model takes no stop sequences.")
    return None


def _read_effort(body: Json, target: Target) -> str | None:
    within = _EFFORT_WITHIN.get(target.api)
    asked: str | None = (
        (body.get(within) or {}).get("effort") if within else body.get("reasoning_effort")
    )
    return asked


def _drop_reasoning_settings(body: Json) -> Edit | None:
    wanted = body.get("include") or []
    kept = [field for field in wanted if field != "reasoning.encrypted_content"]
    if "reasoning" not in body and kept == wanted:
        return None
    rest = without(body, ["reasoning", "include"]) | ({"include": kept} if kept else {})
    return Edit(rest, Change("settings", "left out the reasoning settings"))
