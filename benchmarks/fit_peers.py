"""Trim with a peer, in its own environment. Each line in is a request, and each out its messages.

python -m benchmarks.fit_peers langchain|litellm VOCABULARY LIMIT
"""

import json
import sys
from pathlib import Path

from tests.support.fitting.qwen_prompts import QwenPrompts


def langchain(messages, size, limit):
    """It gets the exact count, and may begin at an assistant's message, as a tool loop needs."""
    from langchain_core.messages import convert_to_messages, trim_messages

    def originals(converted):
        return [messages[int(each.id)] for each in converted]

    kept = trim_messages(
        convert_to_messages(each | {"id": str(at)} for at, each in enumerate(messages)),
        max_tokens=limit,
        token_counter=lambda converted: size(originals(converted)),
        strategy="last",
        include_system=True,
        start_on=("human", "ai"),
    )
    return originals(kept)


def litellm(messages, size, limit):
    """It takes no counter, and counts by a vocabulary of its own."""
    from litellm.utils import trim_messages

    return trim_messages(messages, max_tokens=limit)


def main(name, vocabulary, limit):
    trim, qwen = {"langchain": langchain, "litellm": litellm}[name], QwenPrompts(Path(vocabulary))

    def size(messages, tools=()):
        return len(qwen.tokens(qwen.text(messages, tools))) if messages else 0

    for body in map(json.loads, sys.stdin):
        # Neither takes tools, so what those cost comes off the limit.
        opening = body["messages"][:1]
        room = int(limit) - (size(opening, body["tools"]) - size(opening))
        print(json.dumps(trim(body["messages"], size, room)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
