from datetime import date

from cabida.counting.templated.counter import TemplateCounter
from cabida.wire.codecs import parse_request
from tests.support.counting.counters import RENDERERS

TODAY = date(2031, 3, 9)
ENGINES = ["llama.cpp", "vllm", "transformers"]
AGENT_TEMPLATE = """\
{% if tools %}
<|im_start|>system
You may call these:
{% for tool in tools %}
{{ tool | tojson }}
{% endfor %}
<|im_end|>
{% endif %}
{% for message in messages %}
<|im_start|>{{ message.role }}
{% if message.reasoning_content and loop.index >= messages | length - 1 %}
<think>
{{ message.reasoning_content }}
</think>
{% endif %}
{{ message.content | trim }}
{% for call in message.tool_calls or [] %}
{{ call.function.name }}({{ call.function.arguments | tojson }})
{% endfor %}
<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}
{% endif %}
"""


def count(files, body, engine="llama.cpp", **options):
    result = TemplateCounter(files, renderer=RENDERERS[engine], **options).count(
        parse_request("chat", body), TODAY
    )
    assert min(result.components.values()) >= 0
    assert sum(result.components.values()) == result.total <= result.upper_bound
    return result
