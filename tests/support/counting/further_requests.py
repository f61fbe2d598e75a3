"""Requests that engines treat differently, written to find where we disagree with them."""


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def function(name, properties, description="Does a thing.", **fields):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    definition = {"name": name, "description": description, "parameters": parameters, **fields}
    return {"type": "function", "function": definition}


def calling(arguments, content=None, name="lookup", **fields):
    call = {
        "id": "abc123xyz",
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    }
    return turn("assistant", content, tool_calls=[call], **fields)


def result(content, **fields):
    return turn("tool", content, tool_call_id="abc123xyz", **fields)


def chat(*messages, **fields):
    return {"messages": list(messages), **fields}


def with_tools(*messages, **fields):
    return chat(*messages, tools=[LOOKUP], **fields)


LOOKUP = function("lookup", {"term": {"type": "string", "description": "What to find"}})
ASK = turn("user", "Where is order 4471?")
SYSTEM = turn("system", "You work at a depot.")
REPLY = turn("assistant", "In Cádiz.")
AGAIN = turn("user", "And the next one?")
CALL = calling('{"term": "4471"}')
FOUND = result("Cádiz")
SCHEMA = {
    "ratio": {"type": "number", "description": "Share", "minimum": 0.25, "maximum": 1e21},
    "mode": {"type": ["string", "null"], "enum": ["a", "b", None], "default": None},
    "level": {"type": "integer", "enum": [1, 2], "default": 1, "description": "Level"},
    "deep": {"type": "boolean", "default": False},
    "scale": {"type": "number", "default": 2.0, "description": "Factor 1.50"},
    "rows": {"type": "array", "items": {"type": "array", "items": {"type": "number"}}},
    "either": {"oneOf": [{"type": "string"}, {"type": "integer"}], "description": "Id"},
    "extra": {
        "type": "object",
        "additionalProperties": {"type": "string"},
        "examples": [{"k": "v"}],
    },
}

REQUESTS = {
    "plain": chat(SYSTEM, ASK, REPLY, AGAIN),
    "digits": chat(turn("user", "Rows:\n\n1.  20\n2.   3½ ٣٤  ²\n\n\n42")),
    "code": chat(turn("user", "def f(x):\r\n\treturn {'a': \"{{ x }}\"}  # \\n \x1b[0m\x7f\n")),
    "decomposed": chat(turn("user", "cafe\u0301 ﬁn\u200b \u2028 नमस्ते สวัสดี 'S IT'LL")),
    "odd-spaces": chat(turn("system", "\x0b\x0cA\x1f"), turn("user", "\x85\u2003B\xa0\n")),
    "padded-reply": chat(ASK, turn("assistant", "\n\u3000 In Cádiz. \xa0\n"), AGAIN),
    "empty-user": chat(turn("user", "")),
    "empty-reply": chat(ASK, turn("assistant", ""), AGAIN),
    "system-only": chat(SYSTEM),
    "two-systems": chat(SYSTEM, turn("system", "Be brief."), ASK),
    "system-and-developer": chat(SYSTEM, turn("developer", "Be brief."), ASK),
    "late-developer": chat(ASK, REPLY, turn("developer", "Be brief."), AGAIN),
    "reply-first": chat(turn("assistant", "Welcome."), ASK),
    "one-part": chat(turn("system", parts("Be brief.")), turn("user", parts(" Hello "))),
    "many-parts": chat(
        turn("system", parts("One.", "Two.")),
        turn("user", parts("", "Three ", "", "\nFour")),
        turn("assistant", parts("Five.", "Six.")),
        AGAIN,
    ),
    "names": chat(turn("system", "Hi.", name="boss"), ASK, {**REPLY, "name": "bot"}, AGAIN),
    "sdk-echo": chat(ASK, {**REPLY, "refusal": None, "annotations": [], "tool_calls": None}, AGAIN),
    "no-calls": chat(ASK, {**REPLY, "tool_calls": []}, AGAIN),
    "no-tools": chat(ASK, tools=[]),
    "rich-schema": chat(SYSTEM, ASK, tools=[function("tune", SCHEMA), LOOKUP]),
    "reordered-tool": chat(
        ASK, tools=[{"function": dict(reversed(LOOKUP["function"].items())), "type": "function"}]
    ),
    "bare-tool": chat(
        ASK, tools=[{"type": "function", "function": {"name": "ping", "parameters": {}}}]
    ),
    "odd-description": chat(ASK, tools=[function("say", {}, "Tab\t, \x7f, \x01, / and 😀 ")]),
    "named-choice": with_tools(
        ASK, tool_choice={"type": "function", "function": {"name": "lookup"}}
    ),
    "serial-calls": with_tools(ASK, parallel_tool_calls=False),
    "call": with_tools(SYSTEM, ASK, CALL, FOUND),
    "call-with-text": with_tools(ASK, calling('{"term":"4471"}', "Looking. "), FOUND, REPLY, AGAIN),
    "call-then-user": with_tools(ASK, CALL, FOUND, AGAIN),
    "named-result": with_tools(ASK, CALL, result('{"at": "Cádiz", "kg": 1.50}', name="lookup")),
    "empty-result": with_tools(ASK, CALL, result("")),
    "one-part-result": with_tools(ASK, CALL, result(parts('Line\n"two"'))),
    "typed-arguments": with_tools(
        ASK,
        calling('{"z": null, "b": true, "n": 3, "f": 0.1234567, "g": 5.0, "s": "it\'s\\n\\"x\\""}'),
        FOUND,
    ),
    "nested-arguments": with_tools(
        ASK, calling('{"l": [1.5, "é", null, false], "o": {"k": [], "j": {}}, "e": 1e-7}'), FOUND
    ),
    "blank-arguments": with_tools(ASK, calling(""), FOUND),
    "broken-arguments": with_tools(ASK, calling('{"term": "44'), FOUND),
    "call-last": with_tools(ASK, CALL),
    "reasoned-loop": with_tools(
        ASK,
        calling('{"term": "1"}', reasoning_content="First look."),
        FOUND,
        {**REPLY, "reasoning_content": "Found it."},
        AGAIN,
        calling('{"term": "2"}', "Once more.", reasoning_content="\nSecond look.\n"),
        FOUND,
    ),
    "reasoning-key": with_tools(ASK, calling('{"term": "1"}', reasoning="Look."), FOUND),
    "prefill": chat(SYSTEM, ASK, REPLY, AGAIN, turn("assistant", "It is in ")),
    "prefill-parts": chat(ASK, turn("assistant", parts("It", "is"))),
    "prefill-empty": chat(ASK, turn("assistant", "")),
    "prefill-after-result": with_tools(ASK, CALL, FOUND, turn("assistant", "It is")),
    "prefill-reasoned": chat(ASK, turn("assistant", "It is", reasoning_content="Recall.")),
    "prefill-reasoning": chat(ASK, turn("assistant", "", reasoning_content="Let me")),
    "prefill-no-thinking": chat(
        ASK, turn("assistant", "It is"), chat_template_kwargs={"enable_thinking": False}
    ),
    "continued": chat(
        SYSTEM,
        ASK,
        turn("assistant", "It is in \n"),
        continue_final_message=True,
        add_generation_prompt=False,
    ),
    "no-generation-prompt": chat(ASK, add_generation_prompt=False),
    "thinking-off": with_tools(SYSTEM, ASK, chat_template_kwargs={"enable_thinking": False}),
    "thinking-alias": chat(ASK, chat_template_kwargs={"thinking": True}),
    "template-arguments": chat(
        ASK, chat_template_kwargs={"reasoning_effort": "low", "date_string": "1 May 2020"}
    ),
    "effort-low": chat(ASK, reasoning_effort="low"),
    "effort-none": chat(ASK, reasoning_effort="none"),
    "json-object": chat(ASK, response_format={"type": "json_object"}),
}
