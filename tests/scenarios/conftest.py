"""The fixtures of every scenario: `lab`, and `roles` to run it with Penstock at each end."""

import os
import signal
import threading

import pytest

from harness import PENSTOCK, STOCK, Lab, Roles


def pytest_configure(config):
    if os.geteuid() != 0:
        raise pytest.UsageError("the scenarios make network namespaces, and so need root")
    # Leave no namespace or daemon behind when a time limit ends the run. Only a main thread may ask
    # for that, and an xdist worker now and then starts in another.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("lengthy"))


@pytest.fixture
def lab():
    made = Lab()
    try:
        yield made
    finally:
        made.stop()
        made.remove()


@pytest.fixture(params=[Roles(PENSTOCK, STOCK), Roles(STOCK, PENSTOCK)],
                ids=["as-server", "as-client"])
def roles(request):
    return request.param


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """Stops the lab here, so that a crash fails the test itself and the logs are complete."""
    report = (yield).get_result()
    lab = getattr(item, "funcargs", {}).get("lab")
    if lab is None or call.when == "teardown" or (call.when == "setup" and not report.failed):
        return
    faults = lab.stop()
    if faults and report.passed:
        report.outcome = "failed"
        report.longrepr = "\n".join(faults)
    if report.failed:
        report.sections += [(f"log of {name}", text) for name, text in lab.logs().items()]
        report.sections += [("faults", "\n".join(faults))] if faults else []
