"""Other OpenVPN versions, each through renegotiations. scripts/interop prepares and runs these.

The file's name keeps it out of the ordinary run.
"""

import signal

import pytest

from harness import (PENSTOCK, SERVER_INNER, Roles, UdpStream, fast_path, ping, transfer, wait_for,
                     wait_reachable)
from harness.cluster import SHARED, Cluster
from harness.daemon import merge_config
from harness.guest import GUEST_PATIENCE, KERNEL, Guest
from harness.lab import CLIENT_DEFAULTS
from harness.releases import SUITES, in_release

SETTINGS = {
    "gcm": "tls-crypt keys/shared.key",
    "chacha": "data-ciphers CHACHA20-POLY1305\ntls-auth keys/shared.key",
    "cbc": "data-ciphers AES-256-CBC\ncipher AES-256-CBC\nauth SHA256",
    "tls1.2": "tls-version-max 1.2\ndata-ciphers AES-128-GCM",
    "tcp": "proto tcp",
}

# OpenVPN 3 is a set of D-Bus services. These get a bus of their own, inside the chroot.
OPENVPN3 = """
    #!/bin/sh -e
    mkdir -p /run/dbus /run/systemd /var/lib/openvpn3/configs
    dbus-daemon --system --nofork --nopidfile --nosyslog &
    until [ -e /run/dbus/system_bus_socket ]; do sleep 0.1; done
    unshare --uts /usr/lib/systemd/systemd-hostnamed & # the client asks it for the platform
    openvpn3 session-start --config "$2"
    wait
"""


def keys_so_far(daemon):
    if not daemon.kind.is_penstock:
        return daemon.count("Control Channel: TLS")
    return max((client["keys"] for client in daemon.status()["clients"]), default=0)


def renegotiate_twice(ours, timeout=60):
    """After the second, neither end can still be using the key that it started with."""
    goal = keys_so_far(ours) + 2
    wait_for(lambda: keys_so_far(ours) >= goal, "two renegotiations", timeout)


def lose_nothing_through_renegotiations(ours, client_host, server_host, client_address):
    with UdpStream(client_host, server_host, SERVER_INNER) as up, \
            UdpStream(server_host, client_host, client_address) as down:
        renegotiate_twice(ours)
        up.wait_more()
    up.assert_perfect()
    down.assert_perfect()


@pytest.mark.parametrize("starter", ["we-rekey", "they-rekey"])
@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("role", ["as-server", "as-client"])
@pytest.mark.parametrize("version", SUITES)
def test_openvpn2(lab, version, role, settings, starter):
    other = in_release(lab, SUITES[version])
    roles = Roles(PENSTOCK, other) if role == "as-server" else Roles(other, PENSTOCK)
    server_starts = (role == "as-server") == (starter == "we-rekey")
    server, client = ("reneg-sec 4", "") if server_starts else ("", "reneg-sec 4")
    tunnel = lab.tunnel(roles, server, client, both=SETTINGS[settings] + "\nhand-window 3")
    ours, theirs = ((tunnel.server, tunnel.client) if role == "as-server"
                    else (tunnel.client, tunnel.server))
    assert theirs.count(f"OpenVPN {version}\\.")

    wait_reachable(tunnel.client.host, SERVER_INNER)
    lose_nothing_through_renegotiations(ours, tunnel.client.host, tunnel.server.host,
                                        tunnel.client.address())
    with fast_path(*([] if settings == "tcp" else [ours]), control=60):
        tunnel.check(fast=False)
    assert tunnel.client.count("Initialization Sequence Completed") == 1
    if version == "2.7" and settings != "cbc" and PENSTOCK.is_penstock:
        assert theirs.count("aead-epoch")


@pytest.mark.parametrize("version", SUITES)
def test_openvpn2_moves_in_a_cluster_without_its_password(lab, version):
    cluster = Cluster(lab, "keepalive 1 5")
    client = cluster.client("laptop", 0, in_release(lab, SUITES[version]))
    assert client.count(f"OpenVPN {version}\\.")
    cluster.aim(client.host, 0)
    cluster.servers[0].ctl("drain")
    cluster.servers[0].wait_log("Login refused")
    cluster.aim(client.host, 1)
    client.wait_ready(2)
    cluster.wait_route(SHARED, 1, 2)
    cluster.release(client.host)
    (home,) = wait_for(lambda: cluster.route("10.8.0.10"), "its route")
    cluster.servers[home].stop(signal.SIGKILL)
    cluster.wait_route("10.8.0.10", 3 - home)
    wait_reachable(client.host, SERVER_INNER)
    assert cluster.passwords_checked() == ["laptop"]


@pytest.mark.parametrize("starter", ["we-rekey", "they-rekey"])
@pytest.mark.parametrize("settings", ["gcm", "chacha", "tls1.2", "tcp"])
def test_openvpn3_client(lab, settings, starter):
    lab.write("openvpn3", OPENVPN3, 0o755)
    server_host, client_host = lab.pair()
    both = SETTINGS[settings] + "\nhand-window 10\n"  # the least that OpenVPN 3 takes
    ours, theirs = ("reneg-sec 15", "") if starter == "we-rekey" else ("", "reneg-sec 15")
    server = lab.server(PENSTOCK, server_host, both + ours)
    lab.client(in_release(lab, "trixie", "./openvpn3"), client_host, both + theirs, wait=False)
    wait_reachable(client_host, SERVER_INNER)
    assert server.count(r"IV_VER=(v)?3\.")
    lose_nothing_through_renegotiations(server, client_host, server_host,
                                        client_host.addresses("tun0")[0])
    with fast_path(*([] if settings == "tcp" else [server]), control=60):
        assert ping(client_host, SERVER_INNER)
        transfer(client_host, server_host, SERVER_INNER)


@pytest.mark.parametrize("settings", ["gcm", "chacha", "tcp"])
def test_dco_client(lab, settings):
    host = lab.host("server")
    guest = Guest(lab, host, modules=["udp_tunnel", "ip6_udp_tunnel", "gcm", "ctr", "ghash_generic",
                                      "aesni_intel", "chacha20poly1305", "chacha20", "poly1305"])
    host.ip("address add 192.0.2.1/24 dev tap0")
    guest.run(f"insmod {KERNEL}/ovpn-dco-v2.ko && ip address add 192.0.2.2/24 dev eth0 &&"
              "ip link set eth0 up")
    server = lab.server(PENSTOCK, host, SETTINGS[settings] + "\nreneg-sec 10\nhand-window 9")
    config = merge_config(CLIENT_DEFAULTS.format(identity="client1"), SETTINGS[settings])
    client = guest.daemon("openvpn", config).wait_log()
    assert "ovpn-dco" in guest.run("ip -details link show tun0").stdout

    wait_reachable(host, "10.8.0.2", GUEST_PATIENCE)
    renegotiate_twice(server, GUEST_PATIENCE)
    with fast_path(*([] if settings == "tcp" else [server]), control=60):
        assert ping(host, "10.8.0.2", 20, size=1300, interval=0.1, timeout=30)
    assert client.log().count("Initialization Sequence Completed") == 1
