from pathlib import Path


def pytest_ignore_collect(config):
    """These tests need Playwright and Chromium, so they run only when named: tox -e viewers"""
    named = [(config.invocation_params.dir / argument).resolve() for argument in config.args]
    return not any(path.is_relative_to(Path(__file__).resolve().parent) for path in named) or None
