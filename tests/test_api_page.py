"""The page of API reference is what the docstrings now say."""

from tools import write_api


def test_the_page_is_not_stale():
    is_current = write_api.PAGE.read_text(encoding="utf-8") == write_api.page()
    assert is_current, "docs/api.md is stale: run `python -m tools.write_api`"
