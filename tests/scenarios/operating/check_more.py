"""The daemon bears out what `check` says. The file's name keeps it out of the ordinary run."""

import pytest

from harness import PENSTOCK, READY, STOCK, wait_for
from harness.faults import FAULTS, SOUND, site

REFUSED = "VERIFY ERROR|TLS [Ee]rror|AUTH_FAILED"


def start(lab, lines):
    host, client_host = site(lab)
    server = lab.server(PENSTOCK, host, lines, wait=False)
    wait_for(lambda: server.count(READY) or not server.running, "the outcome")
    return server, client_host


def call(lab, host):
    return lab.client(STOCK, host, "hand-window 3\nauth-user-pass login", wait=False)


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.cause)
def test_a_fault_stops_the_start_or_every_login(lab, fault):
    server, client_host = start(lab, fault.lines)
    if server.count(READY):
        client = call(lab, client_host)
        client.wait_log(REFUSED)
        assert not client.count(READY)
    else:
        server.deaths_expected = 1  # of the child that found it out
        assert server.wait() == 1


@pytest.mark.parametrize("lines", [lines for lines, _ in SOUND if "dpdk" not in lines])
def test_what_passes_serves(lab, lines):
    server, client_host = start(lab, lines)
    assert server.count(READY)
    call(lab, client_host).wait_ready()
