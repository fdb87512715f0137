# The tools come from the environment that `make lint` sets up, so their versions match CI's.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, jupyter]
      - id: layers
        name: import layers
        entry: .venv/bin/lint-imports
        language: system
        files: ^jupyter_memwatch/
        pass_filenames: false
      - id: records
        name: TypeScript records match Python's
        entry: .venv/bin/python scripts/generate_types.py --check
        language: system
        files: (model\.py|feed\.py|records\.ts)$
        pass_filenames: false
      - id: eslint
        name: eslint and prettier
        entry: .venv/bin/npm --prefix labextension run lint
        language: system
        files: ^labextension/
        pass_filenames: false
