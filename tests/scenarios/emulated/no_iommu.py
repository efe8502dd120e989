"""A NIC in vfio's no-IOMMU mode, under Penstock's units and over a reboot."""

import json

from harness import READY, SERVER_INNER, STOCK, ping, wait_for
from harness.daemon import merge_config
from harness.emulated import FOLDER
from harness.guest import GUEST_PATIENCE, Guest
from harness.lab import SERVER_DEFAULTS
from harness.systemd import UNITS, SystemdGuest, install

UNIT = "penstock-server@wan"
BOUND, OTHER = Guest.pci_address(0), Guest.pci_address(1)
MODE = "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode"
LOAD = f"insmod {FOLDER}/vfio.ko"  # Debian's own has no such mode
IPC_LOCK = 1 << 14


def boot(lab, host):
    return SystemdGuest(lab, host, ["virtio-rss", "virtio"], iommu=False)


def refused_start(guest, reason):
    guest.run(f"systemctl start {UNIT}; systemctl stop {UNIT}; systemctl reset-failed", check=False)
    guest.wait_journal(reason)


def has_admin(guest):
    return "cap_sys_admin" in guest.run(f"systemctl show {UNIT} -p CapabilityBoundingSet").stdout


def test_a_server_with_no_iommu(lab):
    host = lab.host("clients")
    install(lab)
    lab.write(f"{UNITS}/penstock-bind.service.d/vfio.conf", f"[Service]\nExecStartPre={LOAD}\n")
    lab.write("guest-root/etc/openvpn/server/wan.conf", merge_config(
        SERVER_DEFAULTS, f"dpdk-port wan0 {BOUND} 192.0.2.1/24\ndataplane-cores 0,0\n"
        "keepalive 10 600"))
    guest = boot(lab, host)
    host.ip("address add 192.0.2.2/24 dev tap0")
    guest.run(LOAD)

    assert "--no-iommu" in guest.ctl(f"bind {BOUND}", check=False).stderr
    assert not has_admin(guest)
    said = guest.ctl(f"bind --no-iommu --hugepages 0 {BOUND}").stdout
    assert "can read and write all of this machine's memory" in said and has_admin(guest)
    # Asking for one NIC is not asking for the next.
    assert guest.ctl(f"bind {OTHER}", check=False).returncode == 1
    assert [(nic["driver"], nic["no_iommu_mode"]) for nic in json.loads(
        guest.ctl("nics --json").stdout)] == [("vfio-pci", True), ("virtio_net", False)]
    refused_start(guest, "behind no IOMMU, so it needs .* MB of hugepages")
    guest.run("rm -r /run/systemd/system/penstock-server@.service.d; systemctl daemon-reload")
    refused_start(guest, "behind no IOMMU, so starting it takes CAP_SYS_ADMIN")
    guest.ctl(f"bind --no-iommu --persist {BOUND}")
    guest.run(f"systemctl enable --no-reload {UNIT}")
    guest.power_off()

    guest = boot(lab, host)
    client = lab.client(STOCK, host, wait=False).wait_ready(1, GUEST_PATIENCE)
    guest.check_traffic(UNIT, SERVER_INNER, "fast")
    dataplane = guest.status(UNIT)["processes"]["dataplane"]["pid"]
    assert set(guest.run(f"grep -h '^Cap[PE]' /proc/{dataplane}/task/*/status | cut -f2"
                         ).stdout.split()) == {f"{IPC_LOCK:016x}"}

    # This makes the queues anew, with no right left to read physical addresses.
    host.ip("link set tap0 mtu 9000")
    guest.run("ip link set wan0 mtu 9000")
    wait_for(lambda: ping(host, "192.0.2.1", size=8972, options="-M do"), "jumbo frames to pass",
             GUEST_PATIENCE)
    assert guest.status(UNIT)["processes"]["dataplane"]["pid"] == dataplane

    guest.run(f"kill -KILL {dataplane}")
    guest.wait_journal("Dataplane: ", 2)
    guest.check_traffic(UNIT, SERVER_INNER, "fast")
    guest.ctl("upgrade")
    guest.check_traffic(UNIT, SERVER_INNER, "fast")

    # The daemon binds it again from inside its unit, and in the same mode.
    guest.run(f"echo 1 >/sys/bus/pci/devices/{BOUND}/remove; echo 1 >/sys/bus/pci/rescan")
    guest.wait_journal(f"wan0: {BOUND} is back")
    guest.check_traffic(UNIT, SERVER_INNER, "fast")
    assert client.count(READY) == 1

    guest.run(f"systemctl stop {UNIT}")
    guest.ctl(f"unbind {BOUND}")
    assert guest.run(f"cat {MODE}").stdout == "N" and not has_admin(guest)
    assert not guest.run("grep -v '^#' /etc/penstock/nics", check=False).stdout
