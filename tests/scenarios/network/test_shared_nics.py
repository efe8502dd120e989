"""What sharing a NIC through AF_XDP does to the NIC, and the NICs that cannot be shared."""

import contextlib
import os
import re
import signal
import socket

import pytest

from harness import (PENSTOCK, SERVER_INNER, STOCK, Capture, Tunnel, fast_path, inject,
                     ping, program, wait_for, wait_reachable)
from harness.paths import has_xdp, wait_path

RTMGRP_LINK = 1
SECOND = "port 1195\ndev tun1\nserver 10.9.0.0 255.255.255.0\n"


@contextlib.contextmanager
def resets_seen_from(host):
    """Gives a function that counts them. A veth announces a change whenever a native program comes
    or goes at its other end, which is when a NIC would reset its link."""
    with host.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK) as news:
        news.bind((0, RTMGRP_LINK))
        seen = []

        def count():
            with contextlib.suppress(BlockingIOError):
                while True:
                    seen.append(news.recv(65536))
            return sum(b"eth0\0" in message for message in seen)
        yield count


def settled_pair(lab, **options):
    hosts = lab.pair(**options)
    wait_for(lambda: all(host.ip_json("link show eth0")[0]["operstate"] == "UP" for host in hosts),
             "the link")
    return hosts


def without_native_xdp(lab):
    server_host, client_host = lab.pair(queues=2, offloads=False)
    server_host.run("ethtool -L eth0 rx 1")
    server_host.run("ethtool -K eth0 gro on")
    return server_host, client_host


def test_a_nic_without_native_xdp_is_left_as_it_is_until_it_has_it(lab):
    server_host, client_host = without_native_xdp(lab)
    features = server_host.run("ethtool -k eth0").stdout
    tunnel = Tunnel(lab.server(PENSTOCK, server_host), lab.client(STOCK, client_host))
    server = tunnel.server
    tunnel.check(20_000, fast=False)
    assert not has_xdp(server_host) and server_host.run("ethtool -k eth0").stdout == features
    (peer,) = server.status()["clients"]
    nic, why = peer["path"]["reason"].split(": ", 1)
    assert nic == "eth0"
    assert peer["path"]["way"] == "socket" and "refuses native XDP" in why and "ethtool -L" in why
    assert server.log().count(why) == 1
    assert why in server.ctl("doctor", "--seconds", "0.1").stdout
    ctl = program("penstockctl")
    assert f"Through eth0: kernel sockets, because {why}" in \
        server_host.run(ctl, "check", server.config_file).stdout
    assert f"eth0: {why}" in server_host.run(ctl, "nics").stdout

    server_host.run("ethtool -L eth0 rx 2")
    server_host.ip("link set eth0 alias changed")  # any event brings the next look forward
    wait_path(server)
    tunnel.check(20_000)


def test_dataplane_xdp_settles_for_generic_mode(lab):
    server_host, client_host = without_native_xdp(lab)
    tunnel = Tunnel(lab.server(PENSTOCK, server_host, "dataplane xdp"),
                    lab.client(STOCK, client_host))
    tunnel.check(20_000)
    assert [port["mode"] for port in tunnel.server.status()["ports"]] == ["generic"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_nic_is_reset_twice_and_left_as_it_was_found(lab, ending):
    server_host, client_host = settled_pair(lab, queues=2)

    def settings():
        return [server_host.run(f"ethtool {option} eth0").stdout for option in ("-k", "-l")]
    before = settings()
    with resets_seen_from(client_host) as resets:
        tunnel = Tunnel(lab.server(PENSTOCK, server_host), lab.client(STOCK, client_host))
        server = tunnel.server
        tunnel.check(20_000)
        for event in (lambda: server.ctl("upgrade"), lambda: server.kill_child("dataplane")):
            old = server.children()["dataplane"]
            event()
            wait_for(lambda: server.children().get("dataplane", old) != old, "a new dataplane")
            wait_reachable(client_host, SERVER_INNER)
            wait_path(server)
        assert resets() == 1
        server.stop(ending)
        wait_for(lambda: not has_xdp(server_host), "the program to go")
        assert resets() == 2
    assert settings() == before


def test_a_refused_interface_is_never_reset(lab):
    server_host, client_host = settled_pair(lab, mtu=20000)
    with resets_seen_from(client_host) as resets:
        server = lab.server(PENSTOCK, server_host)
        server.wait_log("eth0: using kernel sockets instead of AF_XDP: its MTU is too large")
        server.stop()
        assert resets() == 0


def test_the_program_stays_through_an_mtu_that_is_too_large(lab):
    server_host, client_host = settled_pair(lab)
    tunnel = Tunnel(lab.server(PENSTOCK, server_host), lab.client(STOCK, client_host))
    wait_path(tunnel.server)
    with resets_seen_from(client_host) as resets:
        server_host.ip("link set eth0 mtu 20000")
        tunnel.server.wait_log("its MTU is too large")
        wait_path(tunnel.server, "socket")
        assert ping(client_host, SERVER_INNER)
        server_host.ip("link set eth0 mtu 1500")
        wait_path(tunnel.server)
        tunnel.check(20_000)
        assert resets() == 0
        tunnel.server.stop()
        assert resets() == 1


def test_sighup_resets_nothing_unless_the_program_must_go(lab):
    server_host, client_host = settled_pair(lab)
    with resets_seen_from(client_host) as resets:
        server = lab.server(PENSTOCK, server_host)
        server.wait_log("eth0: AF_XDP")
        assert resets() == 1
        server.signal(signal.SIGHUP)
        server.wait_log("eth0: AF_XDP", 2)
        Tunnel(server.wait_ready(2), lab.client(STOCK, client_host)).check(20_000)
        assert resets() == 1
        server.config_file.write_text(server.config_file.read_text() + "dataplane socket\n")
        server.signal(signal.SIGHUP)
        server.wait_ready(3)
        wait_for(lambda: not has_xdp(server_host), "the program to go")
        assert resets() == 2


def test_fewer_send_queues_than_receive_queues(lab):
    server_host, hosts = lab.switched(6, queues=4)
    server_host.run("ethtool -L eth0 rx 4 tx 1")
    cpu = min(os.sched_getaffinity(0))
    server = lab.server(PENSTOCK, server_host, f"dataplane-cores {cpu},{cpu}")
    clients = [lab.client(STOCK, host, identity=f"client{n}", wait=False)
               for n, host in enumerate(hosts, 1)]
    for client in clients:
        wait_reachable(client.wait_ready().host, SERVER_INNER)
    with fast_path(server, slow=30):
        assert all(ping(host, SERVER_INNER, 8) for host in hosts)


def send_on_queue(host, queue):
    """A veth pair receives on the queue that the sender chose."""
    mask = f"{sum(1 << cpu for cpu in os.sched_getaffinity(0) if cpu < 32):x}"
    host.run("ip", "netns", "exec", host.namespace, "sh", "-c",
             "cd /sys/class/net/eth0/queues && echo 0 | tee tx-*/xps_cpus && "
             f"echo {mask} > tx-{queue}/xps_cpus")


@pytest.mark.parametrize("mtu", [1500, 9000])
def test_each_of_64_queues_holds_as_long_a_burst_as_a_lone_one(lab, mtu):
    server_host, client_host = lab.pair(queues=64, mtu=mtu)
    both = f"tun-mtu {mtu - 100}"
    tunnel = Tunnel(lab.server(PENSTOCK, server_host, both), lab.client(STOCK, client_host, both))
    server = tunnel.server
    for queue in (0, 1, 63):
        send_on_queue(client_host, queue)
        tunnel.check(300_000)
        with Capture(client_host) as capture:
            assert ping(client_host, SERVER_INNER, 1)
        copy = [datagram for datagram in capture.datagrams(outgoing=True) if datagram.is_data][-1]
        before = server.drops("replay")
        server.kill_child("dataplane", signal.SIGSTOP)
        inject(client_host, *[bytes(copy)] * 1900)
        server.kill_child("dataplane", signal.SIGCONT)
        wait_for(lambda: server.drops("replay") - before >= 1900, "the whole burst")
        statistics = server_host.run("ethtool -S eth0").stdout
        assert int(re.search(rf"rx_queue_{queue}_xdp_redirect: (\d+)", statistics)[1]) > 30
    assert server.drops("port_receive") == 0


def test_the_second_daemon_takes_the_nic_when_the_first_leaves(lab):
    server_host, client_host = lab.pair()
    first = lab.server(PENSTOCK, server_host)
    first.wait_log("eth0: AF_XDP")
    second = Tunnel(lab.server(PENSTOCK, server_host, SECOND),
                    lab.client(STOCK, client_host, "remote 192.0.2.1 1195"))
    wait_path(second.server, "socket", reason="eth0: another XDP program is attached to it")
    first.stop()
    second.server.wait_log("eth0: AF_XDP", timeout=60)
    wait_path(second.server)
    second.check(20_000)
