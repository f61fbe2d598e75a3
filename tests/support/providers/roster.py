"""Every strict provider, and the deployments on them."""

from contextlib import ExitStack, contextmanager

from tests.support.providers.anthropic import HAIKU, OPUS, Anthropic
from tests.support.providers.azure import Azure
from tests.support.providers.deepseek import DeepSeek
from tests.support.providers.gemini import Gemini
from tests.support.providers.groq import Groq
from tests.support.providers.local import Local
from tests.support.providers.mistral import Mistral
from tests.support.providers.openai import OpenAI
from tests.support.providers.openrouter import OpenRouter
from tests.support.providers.together import Together
from tests.support.providers.xai import XAI

MOVING = {
    "astra": (OpenAI, "gpt-6-astra", {}),
    "gpt-chat": (OpenAI, "gpt-5.2", {"api": "chat"}),
    "azure": (Azure, "gpt-5.5", {}),
    "opus": (Anthropic, OPUS, {}),
    "haiku": (Anthropic, HAIKU, {}),
    "gemini": (Gemini, "gemini-3-flash-preview", {}),
    "deepseek": (DeepSeek, "deepseek-v4-pro", {}),
    "mistral": (Mistral, "magistral-medium-latest", {}),
    "groq": (Groq, "openai/gpt-oss-120b", {}),
    "openrouter": (OpenRouter, "google/gemini-3-flash-preview", {}),
    "xai": (XAI, "grok-4.5", {}),
    "together": (Together, "moonshotai/Kimi-K2.6", {}),
    "local": (Local, "Qwen/Qwen3.5-4B", {}),
}
"""Conversations move between every two of these."""
DEPLOYMENTS = MOVING | {"codex": (OpenAI, "gpt-5.3-codex", {}), "gpt-4.1": (OpenAI, "gpt-4.1", {})}


class Roster:
    def __init__(self, running):
        self._running = running

    def __getitem__(self, name):
        """The provider behind a deployment."""
        return self._running[DEPLOYMENTS[name][0]]

    def deployment(self, name, **more):
        _, model, settings = DEPLOYMENTS[name]
        return self[name].deployment(model, **settings, **more)

    def reset(self):
        for provider in self._running.values():
            provider.reset()

    @property
    def refusals(self):
        return [each for provider in self._running.values() for each in provider.refusals]


@contextmanager
def roster():
    kinds = dict.fromkeys(kind for kind, _, _ in DEPLOYMENTS.values())
    with ExitStack() as stack:
        yield Roster({kind: stack.enter_context(kind()) for kind in kinds})
