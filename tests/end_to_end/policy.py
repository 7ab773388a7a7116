"""Which tests run. The marks are explained in pyproject.toml."""

import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    wanted = {"slow": config.getoption("all"), "huge": "SAMESUM_HUGE" in os.environ}
    left_out = [i for i in items if any(not wanted.get(m.name, True) for m in i.iter_markers())]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, a test that cannot run fails."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"this test cannot run, which CI does not allow: {report.longrepr}"
    return report
