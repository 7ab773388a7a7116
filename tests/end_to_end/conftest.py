from fixtures import coordinator, hosts, page, start  # noqa: F401
