# What genai-prices lacks: caps on input and output, capabilities, and a few windows.
# Every figure is second-hand. It was read in LiteLLM 1.114.2's model table
# (model_prices_and_context_window_backup.json) on the date below, not asked of a provider.
# A `note` says where an entry departs from that table. Without `window`, genai-prices' applies.
verified_date: 2026-12-25
source: LiteLLM 1.114.2's model table
providers:
  openai:
    - models: [gpt-3.5-turbo, gpt-3.5-turbo-1106, gpt-4]
      output: 4096
      tools: true
      images: false
      note: The table is silent on images; these models predate image input.
    - {models: [gpt-4-turbo], output: 4096, tools: true}
    - {models: [gpt-4o-2024-05-13], output: 4096, tools: true, images: true}
    - {models: [gpt-4o, gpt-4o-mini], output: 16384, tools: true, images: true}
    - models: [gpt-4.1, gpt-4.1-mini, gpt-4.1-nano]
      window: 1047576
      output: 32768
      tools: true
      images: true
    - {models: [o1, o1-pro, o3, o3-pro, o4-mini], output: 100000, tools: true, images: true}
    - {models: [o3-mini], output: 100000, tools: true, images: false}
    - models: [gpt-5-chat, gpt-5.1-chat, gpt-5.2-chat, gpt-5.3-chat]
      window: 128000
      output: 16384
      images: true
    - models: [gpt-5, gpt-5-mini, gpt-5-nano, gpt-5.1, gpt-5.1-codex-mini, gpt-5.2, gpt-5.2-pro,
               gpt-5.3-codex, gpt-5.4-mini, gpt-5.4-nano]
      input: 272000
      output: 128000
      tools: true
      images: true
      note: For the 5.1 Codex models the table gives 400,000 at OpenAI and 272,000 at Azure; this is the lower.
    - {models: [gpt-5-pro], output: 272000, tools: true, images: true}
    - models: [gpt-5.4, gpt-5.4-pro, gpt-5.5, gpt-5.5-pro]
      window: 1050000
      input: 922000
      output: 128000
      tools: true
      images: true
      note: The table gives 1,050,000 for input. 922,000 is inferred, as the window less the output cap, like their successors'.
    - models: [gpt-5.6-luna, gpt-5.6-sol, gpt-5.6-terra, gpt-6-astra, gpt-6-luna, gpt-6-sol,
               gpt-6.1-sol, gpt-6.1-terra, gpt-6.2-astra, gpt-6.2-sol]
      input: 922000
      output: 128000
      tools: true
      images: true
  anthropic:
    - models: [claude-3-haiku, claude-3-sonnet, claude-3-opus-latest]
      output: 4096
      note: Read from the table's Bedrock and Vertex entries.
    - models: [claude-3-5-haiku-latest, claude-3-5-sonnet]
      output: 8192
      note: Read from the table's Vertex entries.
    - {models: [claude-opus-4-0, claude-opus-4-1], output: 32000, note: Read from the table's Bedrock entries.}
    - {models: [claude-sonnet-4-0], output: 64000, note: Read from the table's Bedrock entry.}
    - models: [claude-haiku-4-5, claude-sonnet-4-5, claude-opus-4-5]
      output: 64000
      tools: true
      images: true
    - models: [claude-sonnet-4-6, claude-opus-4-6, claude-opus-4-7, claude-opus-4-8, claude-opus-5,
               claude-opus-5-5, claude-sonnet-5, claude-sonnet-5-5, claude-haiku-5-5, claude-fable-5,
               claude-fable-5-1, claude-fable-5-2, claude-mythos-5-2]
      output: 128000
      tools: true
      images: true
  gemini:
    - models: [gemini-2.5-pro, gemini-2.5-flash, gemini-2.5-flash-lite, gemini-3-flash-preview,
               gemini-3.1-flash-lite, gemini-3.1-pro-preview, gemini-3.5-flash,
               gemini-3.5-flash-lite, gemini-3.6-flash, gemini-3.7-flash, gemini-3.8-flash]
      window: 1048576
      input: 1048576
      output: 65536
      tools: true
      images: true
    - models: [gemini-3-pro-preview]
      window: 1048576
      input: 1048576
      output: 65535
      note: Read from the table's Vertex entry.
  deepseek:
    - {models: [deepseek-chat], window: 131072, output: 8192, tools: true}
    - {models: [deepseek-reasoner], window: 131072, output: 65536}
    - {models: [deepseek-v4-pro], output: 393216, tools: true, images: false}
    - {models: [deepseek-flash, deepseek-v4-flash], output: 393216, tools: true, images: true}
  mistral:
    - models: [mistral-large-latest]
      window: 262144
      tools: true
      images: true
      note: The table gives 1,048,576, as for Large 4. The name moves, so this is the window of Large 3.
    - models: [mistral-medium-latest, mistral-small-latest, magistral-medium-latest,
               magistral-small-latest, ministral-8b-latest]
      window: 262144
      tools: true
      images: true
    - {models: [pixtral-large-latest], window: 128000, tools: true, images: true}
    - {models: [open-mistral-nemo], window: 128000}
  groq:
    - models: [openai/gpt-oss-120b, openai/gpt-oss-20b]
      output: 65536
      tools: true
      images: false
      note: The table is silent on images; these models read only text.
    - {models: [qwen/qwen3.8-27b], output: 16384, tools: true, images: true}
# The first pattern found in a model's name, at any provider, gives its vocabulary. `assumed` is for
# names that the publisher has not spoken for, whose bound is wider. Gemini's are those that
# google-genai 3.12's LocalTokenizer names; the rest follow the published models' own files.
vocabularies:
  - {name: gemma3, models: 'gemini-(live-)?(2\.[05]|3)-(flash|pro)|gemma-?3(?!\d)'}
  - {name: gemma4, models: 'gemini-3\.[15]-(flash|pro)|gemma-?4(?![\db])'}
  - {name: gemma4, models: 'gemini-([3-9]|(flash|pro)\b)', assumed: true}
  - {name: o200k_base, models: 'gpt-oss'}
  # A distilled model has its student's vocabulary, so these come before DeepSeek's.
  - {name: llama4, models: 'llama-?4\b'}
  - {name: llama3, models: 'llama-?v?3(\b|p\d)|distill-llama'}
  - {name: qwen3, models: 'qwen-?(2[.p-]5|3)(?![.p]\d)\b|qwq|distill-qwen'}
  - {name: deepseek3, models: 'deepseek[-./](chat|reasoner|flash|r1|v[34])(?!.*v2)'}
  # Mistral's older models, up to Large 2.1, have smaller SentencePiece vocabularies.
  - name: tekken
    models: 'mistral-(nemo|saba|(small|medium|large)-(latest|2[5-9]\d\d|3\b|4\b))|(magi|dev|mini)stral|codestral-(latest|2[5-9])|pixtral-12b|voxtral'
