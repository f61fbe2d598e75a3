"""A real Ollama on loopback, with a home of its own."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import answers, free_port, running
from tests.support.program_cache import program

TEMPLATE = """\
{{- if .Tools }}<|im_start|>system
{{ range .Tools }}{{ . }}
{{ end }}<|im_end|>
{{ end }}
{{- range .Messages }}<|im_start|>{{ .Role }} {{ .ToolName }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}
{{- range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
"""For a model that Ollama has none for. It takes tools and thinking."""
UNTHINKING = TEMPLATE.replace("{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}", "")


@dataclass
class Ollama:
    url: str
    process: subprocess.Popen
    environment: dict[str, str]

    def create(self, name: str, weights: Path, template: str | None = None, **parameters) -> None:
        recipe = Path(self.environment["HOME"], "Modelfile")
        stated = f'TEMPLATE """{template}"""\n' if template else ""
        stated += "".join(f"PARAMETER {key} {value}\n" for key, value in parameters.items())
        recipe.write_text(f"FROM {weights}\n{stated}", "utf-8")
        command = [program("ollama"), "create", name, "-f", recipe]
        subprocess.run(command, env=self.environment, check=True, capture_output=True)


@contextmanager
def served(window: int, **settings: str) -> Iterator[Ollama]:
    host = f"127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory() as home:
        settings |= {"HOME": home, "OLLAMA_HOST": host, "OLLAMA_CONTEXT_LENGTH": str(window)}
        env = os.environ | settings | {"OLLAMA_NO_CLOUD": "1", "OLLAMA_MODELS": f"{home}/models"}
        ready = answers(f"http://{host}/api/version")
        with running([program("ollama"), "serve"], ready, env=env) as process:
            yield Ollama(f"http://{host}/v1", process, env)
