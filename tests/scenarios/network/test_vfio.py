"""PCI NICs, bound to vfio-pci and driven by DPDK, in a QEMU guest with an emulated IOMMU."""

import json
import time

import pytest

from harness import PENSTOCK, READY, SERVER_INNER, STOCK, ping, wait_for, wait_reachable
from harness.daemon import merge_config
from harness.guest import GUEST_PATIENCE, Guest
from harness.lab import SERVER_DEFAULTS
from harness.network import family_of

NETWORKS = ["192.0.2", "198.51.100"]


def nics(guest):
    listed = {nic["address"]: nic for nic in json.loads(guest.ctl("nics --json").stdout)}
    return [listed[guest.pci_address(index)] for index in range(len(listed))]


def refusal(guest, arguments):
    done = guest.ctl(arguments, check=False)
    assert done.returncode == 1, done
    return done.stderr


def hugepages(guest):
    return int(guest.run("cat /proc/sys/vm/nr_hugepages").stdout)


def server_config(guest, count):
    return merge_config(SERVER_DEFAULTS, "".join(
        f"dpdk-port wan{index} {guest.pci_address(index)} {NETWORKS[index]}.1/24"
        f" 2001:db8:{index}::1/64\n" for index in range(count)) + "proto udp6\ndataplane-cores 0,0")


def download(host, address):
    with host.socket(family_of(address)) as connection:
        connection.settimeout(GUEST_PATIENCE)
        connection.connect((address, 8000))
        connection.sendall(b"GET /payload HTTP/1.0\r\n\r\n")
        return connection.makefile("rb").read().partition(b"\r\n\r\n")[2]


def check_tunnel(lab, host, server):
    payload = (lab.directory / "payload").read_bytes()
    wait_reachable(host, SERVER_INNER, GUEST_PATIENCE)
    wait_for(lambda: all(peer["path"]["way"] == "dpdk" for peer in server.status()["clients"]),
             "the peer to be on its port", GUEST_PATIENCE)

    def is_fast():
        """But for the samples, which are about one a second."""
        start, before = time.monotonic(), server.status()["ways"]
        assert ping(host, SERVER_INNER, size=1300, timeout=30)
        assert download(host, SERVER_INNER) == payload
        after = server.status()["ways"]

        def moved(way, direction):
            return after[way][direction]["packets"] - before[way][direction]["packets"]
        return all(moved("fast", direction) >= at_least and
                   moved("socket", direction) <= 2 + time.monotonic() - start
                   for direction, at_least in (("received", 10), ("sent", 140)))

    # An idle peer has no lease.
    pings = lab.start(host, "ping", "-qn", "-i", 0.05, "-w", int(GUEST_PATIENCE), SERVER_INNER)
    wait_for(is_fast, "traffic to take the port", GUEST_PATIENCE)
    pings.stop()


def connect(lab, host, server, address):
    wait_reachable(host, address, GUEST_PATIENCE)
    assert download(host, address) == (lab.directory / "payload").read_bytes()
    client = lab.client(STOCK, host, f"remote {address}", wait=False)
    client.wait_ready(timeout=GUEST_PATIENCE)
    check_tunnel(lab, host, server)
    return client


@pytest.mark.guest
def test_bind_carry_traffic_and_unbind(lab):
    host = lab.host("clients")
    guest = Guest(lab, host, ["e1000e", "virtio-rss"], modules=["tun"])
    host.ip(*(f"address add {net}.2/24 dev tap{index}" for index, net in enumerate(NETWORKS)),
            "address add 2001:db8::2/64 dev tap0")
    assert [(nic["interface"], nic["driver"], nic["dpdk"]) for nic in nics(guest)] == [
        ("eth0", "e1000e", "after bind"), ("eth1", "virtio_net", "after bind")]

    guest.run("ip address add 192.0.2.1/24 dev eth0; ip link set eth1 up;"
              "ip route add 203.0.113.0/24 dev eth1")
    assert "eth0 has addresses" in refusal(guest, "bind eth0")
    assert "eth1 has routes" in refusal(guest, "bind eth1")
    guest.run("ip route delete 203.0.113.0/24; mkdir -p /etc/modprobe.d;"
              "echo 'install vfio-pci false' >/etc/modprobe.d/absent.conf")
    assert "cannot load the vfio-pci driver" in refusal(guest, "bind eth1")
    guest.run("rm /etc/modprobe.d/absent.conf")
    guest.ctl("bind --force eth0")
    guest.ctl(f"bind {guest.pci_address(1)}")
    assert [(nic["interface"], nic["driver"]) for nic in nics(guest)] == [(None, "vfio-pci")] * 2
    assert hugepages(guest) > 100

    lab.write("payload", "".join(f"{number:09}\n" for number in range(20_000)))
    guest.run("/run/busybox httpd -p 8000")
    server = guest.daemon(PENSTOCK.path, server_config(guest, 2)).wait_log()
    assert "hugepages" not in server.log()
    assert "net_e1000_em, 1 queue(s), polled, checksums in the device" in server.log()
    assert "net_virtio, 2 queue(s), receive interrupts" in server.log()
    # Only over IPv6 does the NIC have to fill in the UDP checksum.
    connect(lab, host, server, "2001:db8::1").stop()
    client = connect(lab, host, server, "198.51.100.1")

    # Only one process at a time can hold a NIC, so each new dataplane waits for the old one's end.
    guest.ctl(f"--pid {server.pid} upgrade")
    check_tunnel(lab, host, server)
    guest.run(f"kill -KILL {server.status()['processes']['dataplane']['pid']}")
    server.wait_log("net_virtio, 2 queue(s)", 3)
    check_tunnel(lab, host, server)
    assert client.count(READY) == 1
    client.stop()
    wait_reachable(host, "192.0.2.1", GUEST_PATIENCE)

    host.ip("link set tap0 mtu 9000", "link set tap1 mtu 9000")
    guest.run("ip link set wan0 mtu 9000; ip link set wan1 mtu 9000")
    for network in NETWORKS:
        wait_for(lambda: ping(host, f"{network}.1", size=8972, options="-M do"),
                 "jumbo frames to pass", GUEST_PATIENCE)

    for up in (False, True):
        for index in (0, 1):
            guest.set_link(index, up)
        wait_for(lambda: guest.run("cat /sys/class/net/wan?/carrier").stdout.split()
                 == [str(int(up))] * 2, "the mirrors to follow the links", GUEST_PATIENCE)
    for network in NETWORKS:
        wait_reachable(host, f"{network}.1", GUEST_PATIENCE)

    assert "in use" in refusal(guest, f"unbind {guest.pci_address(0)}")
    assert server.stop() == 0
    guest.ctl(f"unbind {guest.pci_address(0)} {guest.pci_address(1)}")
    assert [(nic["interface"], nic["driver"]) for nic in nics(guest)] == [
        ("eth0", "e1000e"), ("eth1", "virtio_net")]
    assert hugepages(guest) == 0
    for index, network in enumerate(NETWORKS):
        guest.run(f"ip address add {network}.3/24 dev eth{index}; ip link set eth{index} up")
        wait_reachable(host, f"{network}.3", GUEST_PATIENCE)


@pytest.mark.guest
def test_what_is_missing_is_named(lab):
    guest = Guest(lab, lab.host("outside"), ["e1000e"], iommu=False, modules=["tun"])
    assert nics(guest)[0]["dpdk"] == "needs an IOMMU"
    assert "intel_iommu=on" in refusal(guest, "bind eth0")
    assert "CONFIG_VFIO_NOIOMMU" in refusal(guest, "bind --no-iommu eth0")
    assert "'penstockctl nics' lists them" in refusal(guest, "bind eth7")

    server = guest.daemon(PENSTOCK.path, server_config(guest, 1))
    assert server.wait() != 0
    assert f"bound to e1000e; run 'penstockctl bind {guest.pci_address(0)}'" in server.log()
