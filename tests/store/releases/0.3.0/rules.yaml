contract_format: 2
verified_date: "2026-12-31"
fields:
  title: {max_chars: 10}
  made: {type: date, latest: today}
constants:
  price: {value: "24.00", type: number}
  sizes: A4, A3 = 30.00
patterns:
  sku: "{file.upper}-{size.slug}"
tool_rules:
  refund:
    amount: {type: number, maximum: 100}
profiles:
  print: {}
  download: {price: "6.00"}
