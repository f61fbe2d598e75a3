# The gateway of compose.yaml, which follows edits to this file.
ledger: ${CABIDA_LEDGER}
redis: ${CABIDA_REDIS}
log_format: json

deployments:
  gpt: {engine: openai, model: gpt-4o-mini}
routes:
  auto: {deployments: [gpt]}

teams:
  search: {budget_usd: 500, budget_period: month}
keys:
  admin: {key_env: CABIDA_ADMIN_KEY, admin: true}
