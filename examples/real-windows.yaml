# Three hosted models, routed by the windows that their user trusts.
#
# Every real window and price below is that user's own figure, given as an example. None is a
# measurement of ours: `cabida probe` makes one for your endpoint and your kind of task.
#
# DeepSeek and Gemini are counted with OpenAI's vocabulary as a stand-in, which is close on English
# and no bound on theirs. That is safe here, because their real windows lie far inside what they
# accept. Without `tokenizer`, the count is an estimate whose cautious bound admits much less.
deployments:
  gpt-4-turbo:
    engine: openai
    model: gpt-4-turbo
    marketed_context_window: 128000
    real_context_window: {tokens: 32000, source: "the user's own figure"}
    reserved_output: 20%
    price: {input: 10, output: 10}
  deepseek:
    engine: deepseek
    model: deepseek-chat
    tokenizer: o200k_base
    marketed_context_window: 128000
    real_context_window: {tokens: 64000, source: "the user's own figure"}
    reserved_output: 20%
    price: {input: 1.40, output: 1.40}
  gemini:
    engine: gemini
    model: gemini-2.0-flash
    tokenizer: o200k_base
    marketed_context_window: 1000000
    real_context_window: {tokens: 200000, source: "the user's own figure"}
    reserved_output: 20%
    price: {input: 0, output: 0}

routes:
  auto: {deployments: [gpt-4-turbo, deepseek, gemini], strategy: cheapest}
