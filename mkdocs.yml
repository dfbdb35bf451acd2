site_name: runcast
site_dir: build/docs
strict: true
use_directory_urls: false # So that the pages also open from the disk.
exclude_docs: |
  _site/*
  !_site/wide.css
extra_css: [_site/wide.css]
hooks: [docs/_site/pages.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Else every page would fetch fonts from Google.
  features: [content.code.copy, navigation.footer]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/_site/docstrings.py]
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            # Only a framework calls the hooks of a callback.
            filters: ["!^_", "!^on_(?!their_axes)"]
            heading_level: 1
            inherited_members: true
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true

# docs/_site/pages.py adds the README, the contributing guide and the API reference.
nav:
  - Overview: index.md
  - tutorial.md
  - install.md
  - upgrading.md
  - tested.md
  - Moving over: migrating.md
  - Logging:
      - runs.md
      - media.md
      - checkpoints.md
      - monitoring.md
      - alerts.md
      - attaching.md
      - process.md
      - results.md
      - forks.md
  - Frameworks:
      - lightning.md
      - huggingface.md
      - paddle.md
      - loops.md
      - suites.md
      - autolog.md
      - distributed.md
      - mirror.md
      - sweeps.md
  - Trackers:
      - trackers.md
      - clearml-agents.md
      - stopping.md
      - delivery.md
  - troubleshooting.md
  - Extending:
      - backends.md
      - adapters.md
  - Internals:
      - performance.md
      - format.md
      - architecture.md
      - contributing.md
