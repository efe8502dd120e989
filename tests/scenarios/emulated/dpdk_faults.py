"""Bonds and unplugged devices, on PCI NICs in the ordinary guest."""

import contextlib
import re
import signal
import time

from harness import PENSTOCK, READY, SERVER_INNER, STOCK, ping, wait_for, wait_reachable
from harness.daemon import merge_config
from harness.guest import DPDK_FOLDERS, Guest, choose_dpdk_drivers
from harness.lab import SERVER_DEFAULTS

PATIENCE = 60
FIRST, SECOND = Guest.pci_address(0), Guest.pci_address(1)
INTERVAL = 0.05


class QuickGuest(Guest):
    kept = DPDK_FOLDERS


def boot(lab, nics, modules=()):
    choose_dpdk_drivers(lab, "net_virtio", "net_e1000")
    guest = QuickGuest(lab, lab.host("outside"), nics, modules=["tun", *modules])
    guest.run("\n".join(
        f"ip link set $(basename $(find /sys/devices/pci0000:00/{guest.pci_address(index)}"
        f" -name 'eth*')) name nic{index}" for index in range(len(nics))))
    return guest


def serve(lab, guest, port):
    server = guest.daemon(PENSTOCK.path,
                          merge_config(SERVER_DEFAULTS, f"{port}\nkeepalive 10 600")).wait_log()
    client = lab.client(STOCK, guest.host, "hand-window 180", wait=False)
    client.wait_ready(timeout=PATIENCE)
    wait_reachable(guest.host, SERVER_INNER, PATIENCE)
    return server, client


def wait_active(server, *names):
    wait_for(lambda: [device["name"] for port in server.status()["ports"]
                      for device in port["devices"] if device["active"]] == list(names),
             f"traffic to take {names}", PATIENCE)
    wait_reachable(server.guest.host, SERVER_INNER, PATIENCE)


@contextlib.contextmanager
def loses_under_a_second(lab, host, what):
    pings = lab.start(host, "ping", "-n", "-i", INTERVAL, "-w", 4 * PATIENCE, SERVER_INNER)
    pings.wait_log("bytes from", 20)
    yield
    pings.wait_log("bytes from", pings.count("bytes from") + 20)
    pings.signal(signal.SIGINT)
    pings.wait()
    answered = [int(number) for number in re.findall(r"bytes from.*icmp_seq=(\d+)", pings.log())]
    lost = max(answered) - len(set(answered))
    print(f"{what}: {lost * INTERVAL:.2f} s lost")
    assert lost * INTERVAL < 1 and len(answered) == len(set(answered))


def unplug(guest, server, address):
    guest.run(f"echo 1 >/sys/bus/pci/devices/{address}/remove")
    server.wait_log(f"wan0: {address} was unplugged")


def plug_in(guest, server, address):
    guest.run("echo 1 >/sys/bus/pci/rescan")
    server.wait_log(f"wan0: {address} is back")


def replace_dataplane(guest, server, how):
    started = server.log().count("Dataplane: ")
    if how == "upgrade":
        guest.ctl(f"--pid {server.pid} upgrade")
    else:
        guest.run(f"kill -KILL {server.status()['processes']['dataplane']['pid']}")
    server.wait_log("Dataplane: ", started + 1)


def test_a_lone_device_is_unplugged_and_plugged_in(lab):
    guest = boot(lab, ["virtio"])
    host = guest.host
    host.ip("address add 192.0.2.2/24 dev tap0", "link set tap0 mtu 9000")
    guest.ctl("bind nic0")
    server, client = serve(lab, guest, f"dpdk-port wan0 {FIRST} 192.0.2.1/24")
    guest.run("ip link set wan0 mtu 9000")
    unplug(guest, server, FIRST)
    assert f"{FIRST} is absent" in guest.ctl(f"--pid {server.pid} doctor", check=False).stdout
    replace_dataplane(guest, server, "upgrade")
    plug_in(guest, server, FIRST)
    wait_active(server, FIRST)
    assert ping(host, "192.0.2.1", size=8972, options="-M do", timeout=10)
    assert server.status()["ports"][0]["unplugs"] == 1
    assert client.count(READY) == server.status()["clients"][0]["keys"] == 1
    assert server.stop() == 0 and "unexpectedly" not in server.log()


def test_active_backup(lab):
    guest = boot(lab, ["e1000e", "virtio"])
    host = guest.host
    host.bridge("br0", "tap0", "tap1", addresses="192.0.2.2/24")
    guest.ctl("bind nic0 nic1")
    server, client = serve(lab, guest,
                           f"dpdk-bond wan0 active-backup {FIRST} {SECOND} 192.0.2.1/24")
    for index, other in ((1, FIRST), (0, SECOND), (1, FIRST)):
        with loses_under_a_second(lab, host, "a link goes"):
            guest.set_link(index, False)
            wait_active(server, other)
        guest.set_link(index, True)
        wait_for(lambda: all(one["link_up"] for one in server.status()["ports"][0]["devices"]),
                 "both links", PATIENCE)
    with loses_under_a_second(lab, host, "a device goes"):
        unplug(guest, server, FIRST)
    replace_dataplane(guest, server, "crash")
    wait_active(server, SECOND)
    assert guest.run("cat /sys/class/net/wan0/address").stdout == guest.mac(0)
    plug_in(guest, server, FIRST)
    guest.set_link(1, False)
    wait_active(server, FIRST)
    assert client.count(READY) == 1
    assert server.stop() == 0 and server.log().count("unexpectedly") == 1


def test_lacp_with_the_kernels_bond(lab):
    """NICs 0 and 1 are cabled to 2 and 3, the kernel's bond, which is bridged to NIC 4."""
    guest = boot(lab, ["virtio"] * 5, ["bonding", "bridge"])
    host = guest.host
    for index in range(4):  # a bridge would keep LACP's frames to itself
        host.sysctl(f"net.ipv6.conf.tap{index}.disable_ipv6", 1)
        host.run("tc", "-batch", "-", input=(
            f"qdisc add dev tap{index} ingress\nfilter add dev tap{index} ingress u32"
            f" match u32 0 0 action mirred egress redirect dev tap{index ^ 2}\n"))
    host.ip("address add 192.0.2.2/24 dev tap4")
    guest.run("""set -e; ip netns add switch
        for nic in nic2 nic3 nic4; do
            ethtool -s $nic speed 1000 duplex full; ip link set $nic netns switch
        done
        printf '%s\\n' 'link add lag type bond mode 802.3ad miimon 100 lacp_rate fast' \
            'link add br0 up type bridge' 'link set nic2 master lag' 'link set nic3 master lag' \
            'link set lag up master br0' 'link set nic4 up master br0' | ip -n switch -batch -""")
    guest.ctl("bind nic0 nic1")
    server, client = serve(lab, guest, f"dpdk-bond wan0 lacp {FIRST} {SECOND} 192.0.2.1/24")

    def kernels_view():
        return guest.run("ip netns exec switch cat /proc/net/bonding/lag").stdout

    def wait_joined():
        wait_active(server, FIRST, SECOND)
        wait_for(lambda: kernels_view().count("port state: 63") == 4, "the kernel to agree",
                 PATIENCE)
        assert "Number of ports: 2" in kernels_view()
        assert f"Partner Mac Address: {guest.mac(0)}" in kernels_view()

    wait_joined()
    changes = server.log().count("traffic takes")
    time.sleep(7)  # idle for more than two of LACP's timeouts
    assert kernels_view().count("port state: 63") == 4
    assert server.log().count("traffic takes") == changes

    for index, other in ((0, SECOND), (1, FIRST)):
        with loses_under_a_second(lab, host, "a link goes"):
            guest.set_link(index, False)
            guest.set_link(index + 2, False)
            wait_active(server, other)
        with loses_under_a_second(lab, host, "a link comes"):
            guest.set_link(index, True)
            guest.set_link(index + 2, True)
            wait_joined()
    for how in ("upgrade", "crash"):
        replace_dataplane(guest, server, how)
        wait_joined()
    assert client.count(READY) == 1
    assert server.stop() == 0
