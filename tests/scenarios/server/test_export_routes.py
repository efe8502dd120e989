"""export-routes and `penstockctl drain` on one server, with no routing daemon."""

import shutil
import signal
import time

import pytest

from harness import PENSTOCK, SERVER_INNER, STOCK, Kind, ping, program, wait_for

EXPORT = """
export-routes 1000
export-address 203.0.113.1
export-address 2001:db8:ffff::1
server-ipv6 fd00:8::/64
route 10.9.0.0 255.255.0.0
route-ipv6 fd00:9::/48
client-config-dir ccd
"""
SHARED = {"203.0.113.1", "2001:db8:ffff::1"}
FILE = """
ifconfig-push 10.8.0.10 255.255.255.0
ifconfig-ipv6-push fd00:8::10/64
iroute 10.9.1.0 255.255.255.0
iroute-ipv6 fd00:9:0:1::/64
"""
ROUTES = {"10.8.0.10", "fd00:8::10", "10.9.1.0/24", "fd00:9:0:1::/64"}


def table(host):
    """Penstock's routes in the table, as (prefix, metric)."""
    return sorted((route["dst"], route["metric"]) for version in (4, 6)
                  for route in host.ip_json(f"-{version} route show table all")
                  if route.get("table") == "1000" and route.get("protocol") == "195")


def wait_table(host, prefixes):
    wait_for(lambda: [prefix for prefix, _ in table(host)] == sorted(prefixes),
             f"the table to hold {sorted(prefixes)}")


def start(lab, config="", clients=1, kind=PENSTOCK):
    lab.write("ccd/client1", FILE)
    host, client_hosts = lab.switched(clients)
    return lab.server(kind, host, EXPORT + config), client_hosts


def replace_control(server):
    count = server.count("The new control process carries on")
    server.kill_child("control")
    server.wait_log("The new control process carries on", count + 1)


def test_routes_come_with_a_login_and_go_with_the_client(lab):
    lab.write("connect", "#!/bin/sh\ntouch asked\nuntil [ -s verdict ]; do sleep 0.1; done\n"
              "exit $(cat verdict)\n", 0o755)
    server, (first, second) = start(lab, "script-security 2\nclient-connect connect", 2)
    lab.write("ccd/client1", FILE + "iroute 10.0.0.0 255.0.0.0\niroute-ipv6 ::/0\n")
    client = lab.client(STOCK, first, wait=False)
    wait_for((lab.directory / "asked").exists, "the script to run")
    wait_table(server.host, SHARED)
    lab.write("verdict", "1")
    client.wait_log("AUTH_FAILED")
    wait_table(server.host, SHARED)

    lab.write("verdict", "0")
    lab.client(STOCK, first)
    wait_table(server.host, SHARED | ROUTES)
    server.wait_log("10.0.0.0/8 is not exported")
    server.wait_log("::/0 is not exported")
    assert server.status()["export"]["routes"] == 4
    assert "penstock_exported_addresses 2\n" in server.ctl("metrics").stdout

    lab.write("ccd/client1", FILE.replace("10.9.1.", "10.9.2."))
    twin = lab.client(STOCK, second, "explicit-exit-notify")
    wait_table(server.host, SHARED | ROUTES - {"10.9.1.0/24"} | {"10.9.2.0/24"})
    lab.write("ccd/client1", FILE)
    server.ctl("reload")
    wait_table(server.host, SHARED | ROUTES)
    twin.stop()
    wait_table(server.host, SHARED)
    assert server.status()["export"]["routes"] == 0


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_routes_stay_put_until_the_daemon_ends(lab, ending):
    server, (host,) = start(lab)
    lab.client(STOCK, host, "explicit-exit-notify")
    wait_table(server.host, SHARED | ROUTES)
    before = table(server.host)
    monitor = lab.start(server.host, "ip", "monitor", "route")

    def mark(number):
        server.host.ip(f"route replace 198.51.100.{number} dev lo table 9",
                       f"route del 198.51.100.{number} table 9")
        return monitor.count(f"198.51.100.{number} ")

    wait_for(lambda: mark(1), "the monitor to listen")
    replace_control(server)
    server.kill_child("dataplane")
    server.wait_log("Replacing penstock-dataplane")
    wait_for(lambda: server.status()["state"] == "running", "the new dataplane")
    server.ctl("reload")
    server.ctl("upgrade")
    wait_for(lambda: mark(2), "the monitor to catch up")
    assert table(server.host) == before and not monitor.count("table 1000")
    assert server.status()["export"]["routes"] == 4

    server.host.ip("route flush table 1000", "route add 10.9.9.0/24 dev tun0 proto 195 table 1000"
                   " metric 5")
    wait_for(lambda: table(server.host) == before, "the table to be put right")
    server.stop(ending)
    wait_table(server.host, [])


def test_routes_return_with_a_new_device(lab):
    server, (host,) = start(lab, "explicit-exit-notify\ntopology net30")
    lab.write("ccd/client1", FILE.replace("10.8.0.10 255.255.255.0", "10.8.0.10 10.8.0.9"))
    client = lab.client(STOCK, host)
    server.signal(signal.SIGUSR1)
    client.wait_ready(2)
    assert server.count("TUN/TAP device tun0 opened") == 2
    wait_table(server.host, SHARED | ROUTES)


def test_only_a_later_login_elsewhere_takes_a_route(lab):
    server, (host,) = start(lab)
    lab.client(STOCK, host)
    wait_table(server.host, SHARED | ROUTES)
    metric = dict(table(server.host))["10.8.0.10"]
    assert abs(2**32 - 1 - metric - time.time()) < 60

    def announce(prefix, metric):
        server.host.ip(f"route append {prefix} via 192.0.2.9 table 1000 metric {metric}")

    announce("10.8.0.10", metric + 1)
    announce("10.8.0.10", 32)  # no login's
    announce("10.9.1.0/24", metric - 1)
    wait_table(server.host, SHARED | ROUTES - {"10.9.1.0/24"})
    assert ping(host, SERVER_INNER)

    server.kill_child("control", signal.SIGSTOP)  # the order is lost with it
    announce("10.8.0.10", metric - 1)
    server.status()
    replace_control(server)
    wait_table(server.host, SHARED)
    assert server.status()["client_count"] == 0


@pytest.mark.parametrize("child", ["dataplane", "control"])
@pytest.mark.lengthy
def test_the_shared_address_goes_while_a_child_cannot_start(lab, child):
    programs = lab.directory / "programs"
    programs.mkdir()
    for name in ("penstock", "penstock-control", "penstock-dataplane", "penstock-hooks"):
        shutil.copy(program(name), programs)
    server, _ = start(lab, kind=Kind("penstock", str(programs / "penstock"), True))
    wait_table(server.host, SHARED)
    (programs / f"penstock-{child}").chmod(0o644)
    server.deaths_expected = 100
    server.kill_child(child)
    server.wait_log("The shared address is withdrawn", timeout=90)  # control is given a minute
    wait_table(server.host, [])
    (programs / f"penstock-{child}").chmod(0o755)
    server.wait_log("The shared address is exported", 2, timeout=60)
    wait_table(server.host, SHARED)


@pytest.mark.parametrize("proto", ["udp", "tcp"])
def test_a_drain_keeps_its_pace_and_outlives_control(lab, proto):
    server, hosts = start(lab, f"proto {proto}", clients=4)
    clients = [lab.client(STOCK, host, f"proto {proto}\nconnect-retry 1 1",
                          identity=f"client{number}")
               for number, host in enumerate(hosts, 1)]
    assert "not draining" in server.ctl("drain", "--cancel", check=False).stderr
    assert server.ctl("drain", "--rate", "0", check=False).returncode == 2

    began = time.monotonic()
    server.ctl("drain", "--rate", "1")
    server.wait_log("Sent away")
    replace_control(server)
    server.ctl("upgrade")
    status = server.status()
    assert status["drain"]["rate"] == 1 and status["drain"]["clients_at_start"] == 4
    assert status["state"] == "draining" or status["client_count"] == 0
    wait_for(lambda: server.status()["client_count"] == 0, "every client to leave")
    assert time.monotonic() - began >= 3.9
    wait_table(server.host, [])
    assert "server, drained" in server.ctl("status").stdout

    server.signal(signal.SIGHUP)
    server.wait_ready(2)
    server.wait_log("Login refused", server.count("Login refused") + 1)
    assert server.status()["client_count"] == 0 and table(server.host) == []
    server.ctl("drain", "--cancel")
    assert server.status()["drain"] is None
    clients[0].wait_ready(2)
    assert SHARED | ROUTES <= set(dict(table(server.host)))


@pytest.mark.parametrize("config, message", [
    ("export-routes 254", "the kernel's own"),
    ("export-routes 100\ndev tap", "needs 'dev tun'"),
    ("export-address 203.0.113.1", "needs export-routes"),
    ("export-routes 100\nexport-address 0.0.0.0", "not a wildcard"),
    ("export-routes 100\ndev tun7", "cannot use the persistent device tun7"),
])
def test_what_cannot_be_exported_is_refused(lab, config, message):
    host, _ = lab.pair()
    host.ip("tuntap add tun7 mode tun")
    server = lab.server(PENSTOCK, host, config, wait=False)
    assert server.wait() == 1 and message in server.log()
