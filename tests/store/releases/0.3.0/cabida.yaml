version: 1
ledger: sqlite:///cabida.db
capture_days: 36500
stale_after_days: 36500
catalogue: false
deployments:
  small:
    base_url: http://127.0.0.1:8080/v1
    model: smol
    tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
    margin: 0
    reserved_output: 100
    served_context_window: 1000
    price: {input: 1, output: 2}
    prompt_cache: off
    headers: {x-team: a}
  large:
    base_url: http://127.0.0.1:8080/v1
    model: smol
    tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
    margin: 0
    reserved_output: 100
    served_context_window: 9000
    price: {input: 3, output: 4}
    max_concurrent: 4
    requests_per_minute: 500
    idle_timeout: 120
    real_context_window: {tokens: 4000, at_least: true, verified_date: '2026-12-26',
      source: cabida probe}
routes:
  auto:
    deployments: [small, large]
    defaults: {temperature: 0.2}
  agent:
    deployments: [small]
    fit: {target_tokens: 800}
    tools:
      deny: [Web*]
    check_tools: lenient
  checked:
    deployments: [large]
    contract: listing
aliases: {claude-*: agent}
contracts: {listing: rules.yaml}
teams:
  search: {budget_usd: 500, budget_period: week, routes: [auto]}
keys:
  team-a: {key_env: TEAM_A_KEY, admin: true, budget_usd: 50}
drafts: {model: large}
