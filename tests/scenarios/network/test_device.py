"""What the daemon does to the host: the device, routes and socket options, beside stock."""

import re

import pytest

from harness import PENSTOCK, SERVER_INNER, STOCK, Roles, ping, program, transfer, wait_reachable

PUSHES = """
    server-ipv6 fd00:8::/112
    push "route 10.20.0.0 255.255.0.0"
    push "route 10.21.0.0 255.255.0.0 vpn_gateway 7"
    push "route 203.0.113.0 255.255.255.0 net_gateway"
    push "route-ipv6 fd00:20::/64"
    push "dhcp-option DNS 10.8.0.1"
"""
RECORDER = """
    #!/bin/sh
    echo "$script_type $*" >> "record-$who"
    # OpenVPN 2.6 lacks route_redirect_gateway_*, which test_newer_directives.py checks.
    env | grep -E '^(dev|ifconfig_|route_|tun_mtu|foreign|signal|script_)' |
        grep -v ^route_redirect_gateway_ | sort >> "record-$who"
"""


def routing(host):
    return {(route["dst"], route.get("gateway"), route["dev"], route.get("metric"))
            for version in (4, 6) for route in host.routes(version).values()}


@pytest.mark.parametrize("more", [
    'push "redirect-gateway def1 block-local ipv6"',
    'topology net30\npush "redirect-private"\npush "route-metric 40"',
    'dev tap\npush "redirect-gateway def1 autolocal"',
], ids=["subnet", "net30", "tap"])
def test_a_client_sets_up_what_stock_does(lab, more):
    server_host, _, host = lab.routed()
    lab.server(STOCK, server_host, PUSHES + more)
    lab.write("record", RECORDER, 0o755)
    hooks = "".join(f"{name} ./record\n" for name in ("up", "route-up", "route-pre-down", "down"))
    before, seen = routing(host), []
    for kind in (STOCK, PENSTOCK):
        client = lab.client(kind, host, hooks + f"""
            dev {"tap" if "tap" in more else "tun"}
            script-security 2
            setenv who {kind.name}
            txqueuelen 777
        """)
        wait_reachable(host, SERVER_INNER)
        link, = host.ip_json(f"address show {client.device}")
        addresses = [(one["local"], one.get("address"), one["prefixlen"])
                     for one in link["addr_info"] if one["scope"] == "global"]
        seen.append([routing(host), addresses, link["mtu"], link["txqlen"]])
        client.stop()
        assert routing(host) == before
        seen[-1].append((lab.directory / f"record-{kind.name}").read_text().splitlines())
    for ours, stocks in zip(seen[1], seen[0]):
        assert ours == stocks


def test_an_ipv6_server_stays_reachable_behind_its_own_pushed_route(lab):
    tunnel = lab.tunnel(Roles(STOCK, PENSTOCK), routed=True, client="remote 2001:db8::1", server="""
        proto udp6
        server-ipv6 fd00:8::/112
        push "route-ipv6 2001:db8::/64"
    """)
    tunnel.check()
    assert tunnel.client.host.routes(6)["2001:db8::1"]["gateway"] == "2001:db8:1::254"


def test_a_route_of_the_administrators_survives(lab):
    server_host, _, host = lab.routed()
    host.ip("route add 192.0.2.1 via 198.51.100.254")
    lab.server(STOCK, server_host, 'push "redirect-gateway def1"')
    before = routing(host)
    client = lab.client(PENSTOCK, host)
    assert "0.0.0.0/1" in host.routes()
    client.stop()
    assert routing(host) == before


@pytest.mark.parametrize("leaving", [0, 1], ids=["first", "second"])
def test_two_clients_share_the_route_to_their_server(lab, leaving):
    server_host, _, host = lab.routed()
    lab.server(STOCK, server_host, 'push "redirect-gateway def1"')
    before = routing(host)
    clients = [lab.client(PENSTOCK, host, f"dev tun{n}", identity=f"client{n}") for n in (1, 2)]
    staying = clients[1 - leaving]
    if leaving:
        staying.ctl("upgrade")
    clients[leaving].stop()
    assert host.routes()["192.0.2.1"]["gateway"] == "198.51.100.254"
    wait_reachable(host, SERVER_INNER)
    staying.stop()
    assert routing(host) == before


def test_named_and_delayed_routes(lab):
    server_host, host = lab.pair()
    lab.server(STOCK, server_host)
    hosts = lab.write("hosts", "10.30.0.9 intranet\n")
    lab.client(PENSTOCK, host, "route intranet\nroute-delay 2", mounts={"/etc/hosts": hosts})
    assert host.routes()["10.30.0.9"]["gateway"] == SERVER_INNER


@pytest.mark.parametrize("maker, queues", [(STOCK, 1), (PENSTOCK, 2)], ids=["stock", "penstock"])
def test_a_persistent_device_is_used_and_left_fit_for_its_maker(lab, maker, queues):
    host, client_host = lab.pair()
    host.run(maker.path, "--mktun", "--dev", "tun5")
    for kind in (PENSTOCK, maker):
        cores = "dataplane-cores 0,0" if kind.is_penstock else ""
        server = lab.server(kind, host, f"dev tun5\n{cores}")
        assert not kind.is_penstock or server.status()["device"]["queues"] == queues
        client = lab.client(STOCK, client_host)
        wait_reachable(client_host, SERVER_INNER)
        transfer(client_host, host, SERVER_INNER, 200_000)
        assert client.stop() == 0 and server.stop() == 0
        assert "tun5" in host.devices() and not host.addresses("tun5")
    host.run(program("penstock"), "--rmtun", "--dev", "tun5")
    assert "tun5" not in host.devices()


def test_lladdr_mark_and_bind_dev(lab):
    tunnel = lab.tunnel(Roles(PENSTOCK, STOCK), both="dev tap", server="""
        lladdr 02:00:00:00:00:42
        mark 77
        bind-dev eth0
    """)
    tunnel.check()
    host = tunnel.server.host
    assert host.mac("tap0") == "02:00:00:00:00:42"
    sockets = host.run("ss", "-Hlune", "sport = 1194").stdout.splitlines()
    assert len(sockets) == 3 and all("fwmark:0x4d" in one and "%eth0" in one for one in sockets)


@pytest.mark.parametrize("proto", ["udp", "tcp"])
def test_a_small_pushed_buffer_is_applied_with_a_warning(lab, proto):
    tunnel = lab.tunnel(Roles(STOCK, PENSTOCK), both=f"proto {proto}", server='push "rcvbuf 65536"')
    assert ping(tunnel.client.host, SERVER_INNER)
    assert tunnel.client.count("rcvbuf 65536 .*caps the link") == 1
    assert "rb131072" in tunnel.client.host.run("ss", "-Hanm", f"--{proto}").stdout


def test_handshakes_and_data_get_ample_buffers_by_default(lab):
    host, _ = lab.pair()
    server = lab.server(PENSTOCK, host)
    sizes = sorted(map(int, re.findall(r"\brb(\d+),", host.run("ss", "-Hlunm").stdout)))
    assert len(sizes) == 3 and sizes[1] >= 4 << 20  # the third socket only sends probes
    assert not server.count("caps the link")
