site_name: reward-managers
site_description: The reward layer for LLM reinforcement learning.
strict: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Concepts: concepts.md
  - Built-in verifiers: verifiers.md
  - Guides:
      - guides/verl.md
      - guides/other-trainers.md
      - guides/writing-a-reward.md
      - guides/judges.md
      - guides/code.md
      - guides/files.md
      - guides/watching.md
      - guides/prime.md
  - Reference:
      - reference/options.md
      - Verifiers' options: reference/verifiers.md
      - reference/commands.md
      - reference/api.md
  - Architecture: architecture.md

exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# The site is read from a folder, on machines with no internet. So it has no web fonts, and its own search shim.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

plugins:
  - search:
      # Also split at `_`, so that `timeout` finds `compute_score_timeout`.
      separator: '[\s\-,:=\[\]()"`/._]+'
  - offline

extra:
  generator: false
  # The offline plug-in loads a shim from a CDN, unless one here has `iframe-worker` in its name.
  polyfills: [assets/iframe-worker.js]

markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences
