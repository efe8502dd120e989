"""Which failures of a renegotiation leave the old key at work, and for how long."""

import socket

import pytest

from harness import (PENSTOCK, READY, SERVER_INNER, SERVER_OUTER, STOCK, Roles, UdpStream, ping,
                     program, wait_for, wait_reachable)

AS_SERVER = Roles(PENSTOCK, STOCK)
CONTROL_PACKETS = "meta l4proto udp @th,64,5 != { 6, 9 }"
LATE = "the old key goes on for at most"


def cut_off(lab, roles, ours, stock="reneg-sec 0"):
    """A tunnel that passes data and nothing else."""
    server, client = (ours, stock) if roles.server.is_penstock else (stock, ours)
    tunnel = lab.tunnel(roles, server, client, routed=True)
    wait_reachable(tunnel.client.host, SERVER_INNER)
    tunnel.router.drop_forwarded(CONTROL_PACKETS)
    return tunnel


def keys(daemon):
    return daemon.status()["clients"][0]["keys"]


def test_a_renegotiation_outlasts_lost_control_packets(lab, roles):
    tunnel = cut_off(lab, roles, "reneg-sec 4 4\nhand-window 4\ntls-timeout 1")
    with UdpStream(tunnel.client.host, tunnel.server.host, SERVER_INNER, rate=50) as stream:
        tunnel.penstock.wait_log(LATE)
        stream.wait_more()
        before = keys(tunnel.penstock)
        tunnel.router.drop_forwarded(None)
        wait_for(lambda: keys(tunnel.penstock) > before, "the renegotiation to finish")
        stream.wait_more()
    stream.assert_perfect()
    assert tunnel.client.count(READY) == 1


def test_the_old_key_lasts_no_longer_than_tran_window(lab, roles):
    tunnel = cut_off(lab, roles, "reneg-sec 4 4\nhand-window 4\ntran-window 6")
    tunnel.penstock.wait_log(rf"(?s){LATE} [12] more.*SIGUSR1\[soft,tls-error\]")
    assert not ping(tunnel.stock.host, "10.8.0.2" if tunnel.stock is tunnel.server
                    else SERVER_INNER, 2, timeout=1).received


def test_a_client_that_gave_up_first_gets_a_new_session(lab):
    tunnel = cut_off(lab, AS_SERVER, "reneg-sec 0", "reneg-sec 4\nhand-window 4\ntls-timeout 1")
    tunnel.client.wait_log("dest=TM_LAME_DUCK")
    assert ping(tunnel.client.host, SERVER_INNER)
    tunnel.router.drop_forwarded(None)
    tunnel.server.wait_log("Peer Connection Initiated", 2)
    tunnel.client.wait_ready(2)
    wait_reachable(tunnel.client.host, SERVER_INNER)


@pytest.mark.parametrize("old_key", ["first", "later"])
def test_a_client_that_goes_on_with_a_key_that_has_gone_is_restarted(lab, old_key):
    """It would for `hand-window`, or half of `reneg-sec`. The new session's key id is 0 again."""
    tunnel = lab.tunnel(AS_SERVER, "reneg-sec 0", "reneg-pkts 100\nhand-window 4\ntls-timeout 1",
                        routed=True)
    server, client = tunnel.server, tunnel.client
    wait_reachable(client.host, SERVER_INNER)
    with UdpStream(client.host, server.host, SERVER_INNER, rate=50, drain=0) as stream:
        if old_key == "later":
            wait_for(lambda: keys(server) > 1, "a renegotiation")
        tunnel.router.drop_forwarded(f"{CONTROL_PACKETS} @th,69,3 != 0")
        client.wait_log("dest=TM_LAME_DUCK")
        tunnel.router.drop_forwarded(None)
        client.wait_log(r"SIGUSR1\[soft,server-pushed-connection-reset\]")
        server.wait_log("Peer Connection Initiated", 3)
        stream.wait_more()
    assert server.count("still sends under the key of its last session") == 1


def test_unreadable_packets_restart_no_other_client(lab):
    tunnel = lab.tunnel(AS_SERVER, "-keepalive")
    with tunnel.client.host.socket(kind=socket.SOCK_DGRAM) as forger:
        forger.sendto(b"\x48\x00\x00\x00" + bytes(range(1, 41)), (SERVER_OUTER, 1194))
    tunnel.server.wait_log("from client1.* dropped as 'authentication'")
    assert ping(tunnel.client.host, SERVER_INNER) and not tunnel.server.count("RESTART")


def test_an_upgrade_waits_for_a_renegotiation(lab, roles):
    lab.write("verify", """
        #!/bin/sh
        [ "$1" = 0 ] && [ -e armed ] || exit 0
        mv armed waiting
        until [ -e go ]; do sleep 0.02; done
    """, 0o755)
    ours, stock = "script-security 2\ntls-verify verify\nreneg-sec 0", "reneg-sec 4 4"
    tunnel = lab.tunnel(roles, *((ours, stock) if roles.server.is_penstock else (stock, ours)))
    daemon = tunnel.penstock
    wait_reachable(tunnel.client.host, SERVER_INNER)
    lab.write("armed", "")
    with UdpStream(tunnel.client.host, tunnel.server.host, SERVER_INNER, rate=50) as stream:
        wait_for((lab.directory / "waiting").exists, "the renegotiation to reach the script")
        before = keys(daemon)
        upgrade = lab.start(daemon.host, program("penstockctl"), "--pid", daemon.pid, "upgrade")
        stream.wait_more(50)
        lab.write("go", "")
        assert upgrade.wait() == 0
        wait_for(lambda: keys(daemon) > before + 1, "the renegotiation after that")
        stream.wait_more()
    stream.assert_perfect()
    assert tunnel.stock.count("TLS Error") == 0 and tunnel.client.count(READY) == 1


def test_a_revoked_certificate_ends_the_tunnel_even_when_it_comes_late(lab):
    tunnel = cut_off(lab, AS_SERVER,
                     "reneg-sec 4 4\nhand-window 4\ntls-timeout 1\ncrl-verify keys/crl.pem")
    tunnel.server.wait_log(LATE)
    lab.keys.revoke("client1")
    tunnel.router.drop_forwarded(None)
    tunnel.server.wait_log(r"(?s)VERIFY ERROR.*revoked.*SIGUSR1\[soft,tls-error\]")
    assert not ping(tunnel.client.host, SERVER_INNER, 2, timeout=1).received
