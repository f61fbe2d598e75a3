"""Templates of our own, each with a trait that changes how an engine prepares a request."""

_OPEN_TURN = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"

STYLES = {
    "no system role": """\
{% for message in messages if message.role != 'system' %}
<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}
"""
    + _OPEN_TURN,
    "reads only parts": """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{% for part in message.content %}{{ part.text }} | {% endfor %}<|im_end|>
{% endfor %}
"""
    + _OPEN_TURN,
    "system in the last turn": """\
{% set system = messages[0].content if messages[0].role == 'system' else '' %}
{{ bos_token }}
{% for message in messages[1 if system else 0:] %}
{% if message.role == 'user' %}
Q: {{ system + '\\n\\n' if loop.last and system else '' }}{{ message.content | trim }}
{% else %}
A: {{ message.content | trim }}{{ eos_token }}
{% endif %}
{% endfor %}
""",
    "arguments as tags": """\
{% for tool in tools or [] %}
<tool name="{{ tool.function.name }}">{{ tool.function.description | trim }}
{% for name, field in (tool.function.parameters.properties or {}) | items %}
<field name="{{ name }}">{{ field | tojson }}</field>
{% endfor %}
</tool>
{% endfor %}
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}
{% for call in message.tool_calls or [] %}
<call name="{{ call.function.name }}">
{% for name, value in call.function.arguments | items %}
<{{ name }}>{{ value if value is string else value | tojson }}</{{ name }}>
{% endfor %}
</call>
{% endfor %}
<|im_end|>
{% endfor %}
"""
    + _OPEN_TURN,
}
