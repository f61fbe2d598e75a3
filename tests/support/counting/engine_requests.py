"""Histories whose counts are compared with a real engine's usage."""

import json

from tests.support.requests import assistant, system, tool_turn, user

TEXTS = [
    "Name three rivers.",
    "¿Cuántos días faltan para el cumpleaños de Begoña, señor Núñez?",
    "请用中文解释一下量子纠缠，并举两个例子。",
    "東京の天気はどうですか？ 한국어도 👩‍👩‍👧‍👦🇪🇸",
    "def mean(xs):\n\treturn sum(xs) / len(xs)  # O(n)\n\n\nprint(mean([1, 2]))",
    json.dumps({"order": 77123, "lines": [{"sku": "A-17", "price": 10.5}], "note": None}),
    "3.14159265358979 1,000,000 2026-12-25 0000007 99999999999999999999",
    "  \n\n leading and trailing space \t\n",
    "Explain <|endoftext|> and <|im_end|> to me",
    "aGVsbG8gd29ybGQhIFRoaXMgaXMgYmFzZTY0Lg== https://example.com/a?b=c&d=%20",
]
REQUESTS = [
    *([user(text)] for text in TEXTS),
    *([system(text), user("Go on.")] for text in TEXTS),
    *([user("Read it."), *tool_turn({"a": text, "b": "ok"})] for text in TEXTS),
    [role(text) for text in TEXTS for role in (user, assistant)] + [user("Summarise.")],
    [user([{"type": "text", "text": text} for text in TEXTS[:3]])],
    [user("List two colours."), assistant("1. Red")],
]
