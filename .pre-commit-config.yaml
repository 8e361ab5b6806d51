# The hooks run the tools in .venv-dev (see CONTRIBUTING.md), so their versions match CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check --fix
        entry: .venv-dev/bin/ruff check --fix
        language: unsupported
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv-dev/bin/ruff format
        language: unsupported
        types_or: [python, pyi]
      - id: mypy
        name: mypy
        entry: .venv-dev/bin/mypy
        language: unsupported
        files: ^stream_cpps/
        pass_filenames: false
      - id: import-linter
        name: lint-imports
        entry: .venv-dev/bin/lint-imports
        language: unsupported
        files: ^stream_cpps/
        pass_filenames: false
