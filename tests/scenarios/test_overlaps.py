"""A crash, a reload or an upgrade that comes while something else is half done."""

import signal

from harness import PENSTOCK, SERVER_INNER, STOCK, Roles, wait_reachable

AS_SERVER = Roles(PENSTOCK, STOCK)
SCRIPTS = "script-security 2\n"


def test_a_kick_is_not_lost_with_the_control_process(lab):
    tunnel = lab.tunnel(AS_SERVER)
    server = tunnel.server
    wait_reachable(tunnel.client.host, SERVER_INNER)
    server.kill_child("control", signal.SIGSTOP)
    server.ctl("kick", "--halt", "client1")
    server.kill_child("control")
    tunnel.client.wait_log("server-pushed-halt")
    assert server.status()["client_count"] == 0
