"""What takes too long for CI in sharing NICs through AF_XDP."""

from harness import PENSTOCK, STOCK, Tunnel, link, wait_for
from harness.preload import Preload


def test_ports_that_open_slowly_are_no_hang(lab):
    """Each takes less than the 20 s that a dataplane may be silent, and together they take more."""
    host, peer = lab.pair()
    for number in (1, 2):
        link(host, f"10.7.{number}.1/24", peer, "", a_name=f"lan{number}", b_name=f"lan{number}")
    delay = Preload(lab, "slow_queues", "SLOW_QUEUES_FILE")
    server = lab.server(PENSTOCK, host, "local 192.0.2.1\nbypass lan1 10.7.1.0/24\n"
                        "bypass lan2 10.7.2.0/24", env=delay.env)
    wait_for(lambda: len(server.status()["ports"]) == 3, "the ports to open")
    delay.set(10)
    server.kill_child("dataplane")
    server.wait_log("Dataplane: ", 2)
    wait_for(lambda: len(server.status()["ports"]) == 3 or server.count("has not answered"),
             "the ports to open again", 60)
    assert not server.count("has not answered")
    Tunnel(server, lab.client(STOCK, peer)).check()
