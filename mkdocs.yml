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
      - tutorials/your-simulator.md
      - tutorials/your-agent.md
      - tutorials/your-logs.md
  - Manual:
      - model.md
      - algorithm.md
      - logs.md
      - experiments.md
      - accelerators.md
      - results.md
      - errors.md
      - paper-to-code.md
      - code.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/python.md
      - reference/formats.md
