site_name: cabida
strict: true
theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from another site.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Contents: index.md
  - tutorial.md
  - Guides:
      - agents.md
      - teams.md
      - library.md
      - sellers.md
  - Setting up:
      - configuration.md
      - gateway.md
      - clients.md
      - deployment.md
  - Topics:
      - admission.md
      - counting.md
      - probe.md
      - fit.md
      - routing.md
      - protocols.md
      - providers.md
      - tool-calls.md
      - contracts.md
      - rules-upkeep.md
      - console.md
      - ledger.md
      - drafts.md
      - exports.md
  - Reference:
      - glossary.md
      - errors.md
      - reference/commands.md
      - reference/configuration.md
      - reference/engines.md
      - reference/python.md
      - reference/rules.md
      - reference/gateway.md
  - About:
      - measurements.md
      - not-tried.md
      - comparison.md
      - architecture.md
extra_css: [tables.css]
