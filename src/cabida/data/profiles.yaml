# What models refuse or need. engines/quirks/profile.py says what each trait means.
# A rule's key is a pattern, looked for at the start of any word of the model's name, in which
# dots count as hyphens. Every rule that matches applies, and a later one wins.
# `anywhere` holds whichever engine serves the model. The others hold at that maker's own.
# What is said of a hosted provider is second-hand: it was read in the sources named, and not tried.
anywhere:
  verified_date: 2026-12-31
  source: mistral-common 1.13's validator, Mistral's chat templates, and LiteLLM 1.115's adapters
  rules:
    'claude-': {tools: claude}
    'gemini-': {tools: google}
    'gpt-[3-9]|chatgpt-|(^|openai[/-])o[134]\b|codex-mini': {tools: gpt, seals_reasoning: true}
    'grok-': {tools: grok, seals_reasoning: true}
    '(mi[sx]|minis|devs|magis|codes|pix|vox)tral': {tools: tekken, turns: alternating}
    'deepseek-(v[4-9]|flash|reasoner)': {wants_reasoning: true}
openai:
  verified_date: 2026-12-26
  source: pydantic-ai 2.82's profiles, and LiteLLM 1.114.2's model table and adapters
  rules:
    '\w': {seals_reasoning: true}
    'gpt-oss|deepseek|qwen|kimi|glm|minimax': {seals_reasoning: false}
    'gpt-(3|4)|chatgpt-|gpt-audio': {efforts: []}
    'o[134]\b': {efforts: [low, medium, high], reasons_unasked: true, sampling: none}
    'gpt-5': {efforts: [minimal, low, medium, high], reasons_unasked: true, sampling: none}
    'gpt-5-chat': {efforts: [], reasons_unasked: false, sampling: any}
    'gpt-5-\d\b': {efforts: [none, low, medium, high, xhigh], reasons_unasked: false, sampling: unless_reasoning}
    'gpt-5-1\b': {efforts: [none, low, medium, high]}
    'gpt-5-[45]\b': {chat: unless_effort}
    'gpt-5-5\b': {reasons_unasked: true}
    'gpt-5-[6-9]\b|gpt-[6-9]':
      efforts: [none, low, medium, high, xhigh, max]
      reasons_unasked: true
      sampling: unless_reasoning
      chat: unless_reasoning
    'gpt-6-astra|gpt-6-1-sol|gpt-6-[2-9]\b|gpt-[7-9]':
      {efforts: [low, medium, high, xhigh, max], sampling: none, chat: without_tools}
    'gpt-5-\d-chat': {efforts: [medium], reasons_unasked: true, sampling: none, chat: always}
    'gpt-5(-1)?-codex|codex-mini': {efforts: [low, medium, high], reasons_unasked: true, sampling: none}
    'o3(?!-mini)\b|o4\b|gpt-5(?!-chat)|gpt-[6-9]': {stop_sequences: false}
    'gpt-5-pro': {efforts: [high]}
    'gpt-5-\d-pro': {efforts: [medium, high, xhigh], reasons_unasked: true, sampling: none}
    '(gpt-|o\d)[\w-]*-(codex|pro|deep-research)\b|codex-mini|computer-use': {chat: never}
    'google-gemma-4': {tools: gemma}  # As Bedrock names it.
    'ft:': {schema_bounds: false}
anthropic:
  verified_date: 2026-12-26
  source: Anthropic's documentation of August 2026, its SDK 2.25.0, and pydantic-ai 2.82's profiles
  rules:
    'claude-': {claude: true}
    'claude-(3|[a-z]+-[4-9])':
      {efforts: [], schemas: false, late_system: false, thinking: budget}
    'claude-[a-z]+-4-[1-9]\b': {sampling: one}
    'claude-[a-z]+-(4-[5-9]\b|[5-9])': {schemas: true}
    'claude-opus-4-5\b': {efforts: [low, medium, high]}
    'claude-[a-z]+-4-6\b': {efforts: [low, medium, high, max], thinking: any}
    'claude-[a-z]+-(4-[7-9]\b|[5-9])':
      {efforts: [low, medium, high, xhigh, max], sampling: none, thinking: adaptive}
    'claude-(opus-4-8|(opus|fable|mythos)-[5-9])': {late_system: true}
    'claude-((fable|mythos)-[5-9]|opus-5-[5-9]\b)': {thinking: always}
    'claude-((fable|mythos)-5-[1-9]\b|(opus|sonnet)-5-[5-9]\b|[a-z]+-[6-9])': {forced_tools: false}
    'claude-(fable-5-1\b|[a-z]+-5-[2-9]\b|[a-z]+-[6-9])': {binds_thinking: true}
gemini:
  verified_date: 2026-12-26
  source: Google's guide to thought signatures, and pydantic-ai 2.82's profiles
  rules:
    'gemini-': {efforts: [none, minimal, low, medium, high]}
    'gemini-(1|2-0)': {efforts: []}
    'gemini-2-5-pro': {efforts: [minimal, low, medium, high]}
    'gemini-([3-9]|\w+-latest)': {efforts: [minimal, low, medium, high], signs_calls: true}
    'gemini-[3-9][\w-]*-pro': {efforts: [low, medium, high]}
openrouter:
  verified_date: 2026-12-26
  source: Reports of its refusals, such as microsoft/agent-framework#2947
  rules:
    'google/gemini-([3-9]|\w+-latest)': {signs_calls: true}
deepseek:
  verified_date: 2026-12-26
  source: DeepSeek's guide to thinking mode, LiteLLM 1.114.2's adapter and pydantic-ai 2.82's profiles
  rules:
    'deepseek-(v[4-9]|flash|reasoner)': {forced_tools: false}
mistral:
  verified_date: 2026-12-26
  source: pydantic-ai 2.82's profiles
  rules:
    '\w': {efforts: [], turns: answer_after_results}
    'mistral-(small-(latest|26)|medium-(latest|3-5|26))': {efforts: [none, high]}
    'mistral-large-4': {efforts: [low, medium, high]}
groq:
  verified_date: 2026-12-26
  source: pydantic-ai 2.82's profiles
  rules:
    'llama|kimi|gemma|compound': {efforts: []}
    'gpt-oss': {efforts: [low, medium, high]}
    'gpt-oss-\d|qwen3-8-': {schemas: true}
ollama:
  verified_date: 2026-12-31
  source: Ollama 0.24.0 itself. What it says of a model's `capabilities` wins
  rules:
    '\w': {efforts: [none, low, medium, high, max]}
xai:
  verified_date: 2026-12-26
  source: pydantic-ai 2.82's profiles
  rules:
    'grok-': {efforts: []}
    'grok-(?!4-20.*non-reasoning)': {stop_sequences: false}
    'grok-3-mini': {efforts: [low, high]}
    'grok-4-3\b': {efforts: [none, low, medium, high]}
    'grok-4-[5-9]\b': {efforts: [low, medium, high]}
