"""Strict scripted providers, written from their SDKs and from reports of their refusals.

None has been compared with the live service. Each refusal names its source. Only the first kind
is the provider's own reply, and no other is recorded:

- "recorded": that exchange of the recordings, which `test_strict_providers.py` compares it with
- a package: anthropic 2.25, openai 3.76, groq 1.7, mistralai 3.12, mistral-common 1.13,
  LiteLLM 1.114, or pydantic-ai's profiles
- `owner/repo#n`, a GitHub thread
- "reported": the error as several public repositories quote it

Where the source is a package, it gives the rule, and the words may differ from the provider's.
"""
