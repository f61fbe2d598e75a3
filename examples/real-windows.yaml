# Three hosted models, routed by the windows that their user trusts.
#
# Every real window and price below is that user's own figure, given as an example. None is a
# measurement of ours: `cabida probe` makes one for your endpoint and your kind of task.
#
# Each is counted with its own vocabulary, which the catalogue names and the first request
# downloads. Until one has come, that model's count is an estimate, whose bound admits less.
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
    marketed_context_window: 128000
    real_context_window: {tokens: 64000, source: "the user's own figure"}
    reserved_output: 20%
    price: {input: 1.40, output: 1.40}
  gemini:
    engine: gemini
    model: gemini-2.0-flash
    marketed_context_window: 1000000
    real_context_window: {tokens: 200000, source: "the user's own figure"}
    reserved_output: 20%
    price: {input: 0, output: 0}

routes:
  auto: {deployments: [gpt-4-turbo, deepseek, gemini], strategy: cheapest}
