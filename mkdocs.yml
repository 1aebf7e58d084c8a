site_name: dczero
site_description: Reinforcement learning with history-dependent dynamic contexts
strict: true
use_directory_urls: false

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as GitHub's, Greek letters included.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            members_order: source

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

# Tables that the studies write.
not_in_nav: /results/*/*.md

nav:
  - index.md
  - Tutorials:
      - tutorials/first-run.md
      - tutorials/your-environment.md
      - tutorials/your-simulator.md
      - tutorials/your-agent.md
      - tutorials/your-logs.md
  - How-to guides:
      - how-to/resume.md
      - how-to/sweep.md
      - how-to/track.md
      - how-to/accelerators.md
      - how-to/tune.md
      - how-to/compare.md
      - how-to/transfer.md
      - how-to/reproduce.md
      - how-to/ratings.md
      - how-to/gymnax.md
      - how-to/gymnasium.md
      - how-to/python.md
      - how-to/serve.md
      - how-to/regret.md
      - how-to/errors.md
      - how-to/contribute.md
  - Reference:
      - reference/glossary.md
      - reference/commands.md
      - reference/config.md
      - reference/config-files.md
      - reference/python.md
      - reference/runs.md
      - reference/formats.md
      - reference/logs.md
      - reference/estimates.md
      - reference/ratings.md
      - reference/model.md
      - reference/environments.md
      - reference/simulators.md
      - reference/slates.md
      - reference/suite.md
      - reference/outside.md
      - reference/tabular.md
      - reference/agents.md
      - reference/default.md
      - reference/agent-protocol.md
      - reference/paper-to-code.md
      - reference/architecture.md
  - Results:
      - results/figure2.md
      - results/tuning.md
      - results/ablations.md
      - results/extensions.md
      - results/default.md
      - results/other.md
      - results/regret.md
      - results/logs.md
      - benchmark.md
