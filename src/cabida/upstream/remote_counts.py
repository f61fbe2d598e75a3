"""Have an engine or provider render or count a request, without generating."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cabida.core.conversation import (
    Conversation,
    Json,
    Part,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
)
from cabida.core.errors import InvalidRequest
from cabida.upstream.discovery import MODEL_LOAD_SECONDS
from cabida.upstream.endpoint import Endpoint, unreachable
from cabida.wire import jsonio

_RENDERED_BY_VLLM = (
    *("messages", "tools", "chat_template", "chat_template_kwargs"),
    *("add_generation_prompt", "continue_final_message"),
)
# These endpoints refuse fields that do not shape the prompt.
_COUNTED_BY_MESSAGES = (
    *("messages", "system", "tools", "tool_choice", "thinking"),
    *("output_config", "context_management", "mcp_servers"),
)
_COUNTED_BY_RESPONSES = (
    *("input", "instructions", "tools", "tool_choice", "parallel_tool_calls"),
    *("text", "reasoning", "previous_response_id", "conversation"),
)


def _only(body: Json, names: tuple[str, ...], model: str) -> Json:
    return {"model": model} | {name: body[name] for name in names if name in body}


def _field(reply: Any, kind: type, *path: str) -> Any:
    for name in path:
        reply = reply.get(name) if isinstance(reply, dict) else None
    if type(reply) is not kind:
        raise unreachable(f"the reply has no {'.'.join(path)}")
    return reply


async def llama_cpp_pieces(endpoint: Endpoint, body: Json, model: str) -> tuple[str, list[int]]:
    """The rendered prompt, and each token's length in bytes."""
    rendered = await endpoint.ask("../apply-template", {**body, "model": model}, timeout=30)
    prompt = _field(rendered, str, "prompt")
    question = {"model": model, "content": prompt, "add_special": True, "with_pieces": True}
    tokens = _field(await endpoint.ask("../tokenize", question, timeout=30), list, "tokens")
    pieces = (token.get("piece", "") if isinstance(token, dict) else "" for token in tokens)
    return prompt, [len(each.encode() if isinstance(each, str) else each) for each in pieces]


async def ollama_prompt(endpoint: Endpoint, conversation: Conversation, model: str) -> str:
    """Render through the native route, because only there can truncation be turned off."""
    names: dict[str, str] = {}
    messages: list[Json] = []
    for message in conversation.messages:
        base: Json = {"role": message.role}
        texts = []
        for part in message.parts:
            if isinstance(part, Text):
                texts.append(part.text)
            elif isinstance(part, Reasoning):
                base["thinking"] = part.text
            elif isinstance(part, ToolCall):
                names[part.id] = part.name
                call = {"name": part.name, "arguments": _arguments(part)}
                base.setdefault("tool_calls", []).append({"id": part.id, "function": call})
            elif isinstance(part, ToolResult):
                base |= {"tool_call_id": part.call_id, "tool_name": names.get(part.call_id, "")}
                texts += [each.text for each in part.parts if isinstance(each, Text)]
        # Its Chat route makes a message of each text part.
        messages += [{"role": message.role, "content": text} for text in texts[:-1]]
        messages.append(base | {"content": texts[-1] if texts else ""})
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in conversation.tools
    ]
    question: Json = {
        "model": model,
        "messages": messages,
        "tools": [{"type": "function", "function": tool} for tool in tools],
        "stream": False,
        "truncate": False,
        "_debug_render_only": True,
        # A release that ignores the flag above would otherwise write a whole answer.
        "options": {"num_predict": 1},
    }
    if effort := conversation.reasoning_effort:
        question["think"] = effort != "none" and effort
    reply = await endpoint.ask("../api/chat", question, timeout=MODEL_LOAD_SECONDS)
    return str(_field(reply, str, "_debug_info", "rendered_template"))


async def ollama_vocabulary(endpoint: Endpoint, model: str) -> Json:
    shown = await endpoint.ask("../api/show", {"model": model, "verbose": True}, timeout=60)
    return dict(_field(shown, dict, "model_info"))


async def total_from(
    engine: str, endpoint: Endpoint, request: Request, model: str, headers: Mapping[str, str]
) -> int | None:
    """The upstream's own total, or None where it offers none for this protocol."""
    body = request.body
    if request.api == "messages":
        path, key = "/messages/count_tokens", "input_tokens"
        question = _only(body, _COUNTED_BY_MESSAGES, model)
    elif request.api == "responses" and engine in ("openai", "azure"):
        path, key = "/responses/input_tokens", "input_tokens"
        question = _only(body, _COUNTED_BY_RESPONSES, model)
    elif request.api == "chat" and engine in ("vllm", "sglang"):
        path, key = "../tokenize" if engine == "vllm" else "/tokenize", "count"
        question = _only(body, _RENDERED_BY_VLLM, model)
    elif engine == "gemini" and (native := _for_gemini(request.conversation, model)):
        path, key, question = f"../models/{model}:countTokens", "totalTokens", native
        headers = {"x-goog-api-key": endpoint.key or "", "authorization": ""}
    else:
        return None
    return int(_field(await endpoint.ask(path, question, headers=headers), int, key))


def _for_gemini(conversation: Conversation, model: str) -> Json | None:
    """Its counting route takes only its native form, which we write for text and tools."""
    names: dict[str, str] = {}

    def native(part: Part) -> Json | None:
        if isinstance(part, Text):
            return {"text": part.text}
        if isinstance(part, ToolCall):
            names[part.id] = part.name
            return {"functionCall": {"name": part.name, "args": _arguments(part)}}
        if isinstance(part, ToolResult) and all(isinstance(each, Text) for each in part.parts):
            text = "".join(each.text for each in part.parts if isinstance(each, Text))
            name = names.get(part.call_id, part.call_id)
            return {"functionResponse": {"name": name, "response": {"result": text}}}
        return None

    system, contents = [], []
    for message in conversation.messages:
        parts = [native(part) for part in message.parts]
        if None in parts:
            return None
        if message.role in ("system", "developer"):
            system += parts
        else:
            role = "model" if message.role == "assistant" else "user"
            contents.append({"role": role, "parts": parts})
    question: Json = {"model": f"models/{model}", "contents": contents}
    if system:
        question["systemInstruction"] = {"parts": system}
    if conversation.tools:
        declarations = [
            {"name": t.name, "description": t.description, "parametersJsonSchema": t.parameters}
            for t in conversation.tools
        ]
        question["tools"] = [{"functionDeclarations": declarations}]
    return {"generateContentRequest": question}


def _arguments(call: ToolCall) -> Any:
    try:
        return jsonio.loads(call.arguments or "{}")
    except InvalidRequest:
        return {"arguments": call.arguments}
