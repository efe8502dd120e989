"""The installed units under systemd, in a QEMU guest. systemd_more.py has the slower cases."""

import contextlib
import json
import re
import signal
import subprocess

import pytest

from harness import SERVER_INNER, STOCK
from harness.daemon import merge_config
from harness.guest import GUEST_PATIENCE, Guest
from harness.lab import SERVER_DEFAULTS
from harness.systemd import UNITS, SystemdGuest, install

NICS = ["virtio", "virtio", "virtio"]
SHARED, BOUND, MOVED = range(3)
SERVER = merge_config(SERVER_DEFAULTS, "user nobody\ngroup nogroup\nkeepalive 10 600")

# It stands for whatever configures the network.
NETWORK = f"""
    [Unit]
    DefaultDependencies=no
    After=network-pre.target
    [Service]
    Type=oneshot
    ExecStart=cp -P /sys/bus/pci/devices/{Guest.pci_address(BOUND)}/driver /run/driver-seen
    [Install]
    WantedBy=multi-user.target
"""


@contextlib.contextmanager
def without_loss(lab, host):
    def wait_more():
        pings.wait_log("icmp_seq", pings.count("icmp_seq") + 5, GUEST_PATIENCE)

    pings = lab.start(host, "ping", "-n", "-i", "0.2", "-c", "3000", SERVER_INNER)
    wait_more()
    yield
    wait_more()
    pings.stop(signal.SIGINT)
    answered = [int(number) for number in re.findall(r"icmp_seq=(\d+) ttl", pings.log())]
    assert answered == list(range(1, len(answered) + 1))


def connect_client(lab, host, address):
    return lab.client(STOCK, host, f"remote {address}", wait=False).wait_ready(1, GUEST_PATIENCE)


def serve_on_af_xdp(lab, host, guest):
    unit = "penstock-server@office"
    guest.run(f"ip address add 192.0.2.1/24 dev eth{SHARED}; ip link set eth{SHARED} up")
    guest.configure("server/office.conf", SERVER + "port 443")
    assert "10.8.0.1/24" in guest.run(f"systemctl start {unit} && ip address show tun0").stdout
    started = guest.show(unit)
    client = connect_client(lab, host, "192.0.2.1 443")
    guest.check_traffic(unit, SERVER_INNER, "fast")

    with without_loss(lab, host):
        guest.configure("server/office.conf", SERVER + "port 443\nno-such-directive")
        assert guest.run(f"systemctl reload {unit}", check=False).returncode == 1
        guest.wait_journal(r"penstockctl: nothing was changed: .*no-such-directive")
        guest.configure("server/office.conf", SERVER + 'port 443\npush "route 10.7.0.0"')
        guest.run(f"systemctl reload {unit}")
        guest.wait_journal("Configuration reloaded")

    guest.ctl("upgrade")
    guest.check_traffic(unit, SERVER_INNER, "fast")
    assert guest.show(unit) == started and started["ActiveState"] == "active"
    assert client.count("Initialization Sequence Completed") == 1
    assert "CLIENT_LIST,client1," in guest.run("cat /run/openvpn-server/status-office.log").stdout

    guest.run(f"systemctl stop {unit}")
    assert guest.show(unit)["Result"] == "success" and not guest.leftovers()
    client.stop()


def drivers(guest):
    nics = json.loads(guest.ctl("nics --json").stdout)
    return {nic["address"]: nic["driver"] for nic in nics if nic["address"]}


@pytest.mark.guest
def test_a_server_and_its_nics_over_a_reboot(lab):
    shared, bound, moved = (Guest.pci_address(index) for index in (SHARED, BOUND, MOVED))
    host = lab.host("clients")
    install(lab)
    lab.write(f"{UNITS}/network.service", NETWORK)
    lab.write("guest-root/etc/openvpn/server/wan.conf",
              SERVER + f"dpdk-port wan0 {bound} 198.51.100.1/24")
    guest = SystemdGuest(lab, host, NICS)
    host.ip(f"address add 192.0.2.2/24 dev tap{SHARED}",
            f"address add 198.51.100.2/24 dev tap{BOUND}")
    serve_on_af_xdp(lab, host, guest)

    guest.ctl(f"bind --hugepages 0 {bound}")
    guest.ctl(f"bind --persist --hugepages 200 {bound} {moved}")
    guest.run("echo 'eth9 is not a line' >>/etc/penstock/nics;"
              "systemctl enable --no-reload penstock-server@wan network")
    guest.power_off()

    # Two NICs of one model have changed places, so the host's own is where a bound one was.
    guest = SystemdGuest(lab, host, NICS, udev=True, slots=[MOVED, BOUND, SHARED])
    assert drivers(guest) == {shared: "virtio_net", bound: "vfio-pci", moved: "virtio_net"}
    guest.wait_journal(f"the NIC {Guest.mac(MOVED)} has moved from {moved} to {shared}")
    guest.wait_journal("/etc/penstock/nics:5: a line has three fields")
    assert guest.show("penstock-bind")["ActiveState"] == "failed"
    assert guest.run("readlink /run/driver-seen").stdout.endswith("vfio-pci")
    assert guest.run("cat /proc/sys/vm/nr_hugepages").stdout == "100"

    connect_client(lab, host, "198.51.100.1")
    guest.check_traffic("penstock-server@wan", SERVER_INNER, "fast")
    assert "ordinary pages" not in guest.qemu.log()

    guest.run("systemctl stop penstock-server@wan")
    guest.ctl(f"unbind {bound} {shared}")
    assert drivers(guest)[bound] == "virtio_net"
    assert guest.run("grep -v '^#' /etc/penstock/nics").stdout == "eth9 is not a line"


def test_systemd_finds_no_fault_in_the_units(lab):
    install(lab)
    lab.write("guest-root/usr/bin/mkdir", "", 0o755)
    done = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", "--recursive-errors=no",
         f"--root={lab.directory}/guest-root", "penstock-server@a.service",
         "penstock-client@a.service", "penstock-bind.service"], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
