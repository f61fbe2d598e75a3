version: 1
ledger: sqlite:///cabida.db
capture_days: 36500
stale_after_days: 36500
deployments:
  small:
    base_url: http://127.0.0.1:8080/v1
    model: smol
    tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
    margin: 0
    reserved_output: 100
    served_context_window: 1000
    price: {input: 1, output: 2, cached_input: 0.5}
    priority: 1
    timeout: 120
  large:
    base_url: http://127.0.0.1:8080/v1
    model: smol
    tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
    margin: 0
    reserved_output: 20%
    served_context_window: 9000
    price: {input: 3, output: 4}
    real_context_window:
      tokens: 4000
      verified_date: '2026-12-25'
      source: cabida probe
      model: smol
      task: lookup
      method: adaptive
      interval: [4000, 6000]
      curve:
      - [512, 1.0]
      - [4096, 0.85]
    marketed_context_window: 16000
    max_output_tokens: 2000
routes:
  auto:
    deployments: [small, large]
    strategy: cheapest
  trim:
    deployments: [small]
    lower_output_cap: first
    sticky: false
    remedies: {lower_output_to: 20, shorten_results_to_chars: 60, 
        drop_oldest_turns: true}
  checked:
    deployments: [large]
    contract: listing
    on_invalid: error
contracts: {listing: rules.yaml}
keys:
  team-a: {key_env: TEAM_A_KEY, admin: true, budget_usd: 50, budget_period: 
      total, requests_per_minute: 600}
limits: {messages: 1000}
drafts: {model: large, timeout: 300}
