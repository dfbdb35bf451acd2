# The quick checks. mypy and the import rules need the frameworks, so they are in `make test`.
exclude: ^tests/fixtures/
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: python
        additional_dependencies: [ruff]
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: python
        additional_dependencies: [ruff]
        types: [python]
        require_serial: true
      - id: workflows
        name: GitHub workflows match their schema
        entry: check-jsonschema --builtin-schema vendor.github-workflows
        language: python
        additional_dependencies: [check-jsonschema]
        files: ^\.github/workflows/
