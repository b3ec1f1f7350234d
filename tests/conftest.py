"""How the suite is spread over workers."""

import os

LONGEST = "test_a_site_in_namespaces"


def pytest_xdist_auto_num_workers():
    """More than the cores, since many tests wait for clocks and sockets."""
    return min((os.cpu_count() or 1) + 1, 12)


def pytest_collection_modifyitems(items):
    """The longest test starts first, or it would end alone."""
    items.sort(key=lambda item: not item.name.startswith(LONGEST))
