from fixtures import coordinator, gpus, hosts, page, start  # noqa: F401
from policy import pytest_addoption, pytest_collection_modifyitems, pytest_runtest_makereport  # noqa: F401
