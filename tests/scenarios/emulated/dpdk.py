"""NICs that DPDK drives, and Penstock's own bond, through all that can happen to a server."""

import pytest

from harness import Lab
from harness.emulated import EVENTS, Rig

UPLINKS = {"igb": ["igb"], "e1000e": ["e1000e"], "virtio": ["virtio-rss"], "vmxnet3": ["vmxnet3"],
           "bond": ["virtio", "virtio"]}


@pytest.fixture(scope="module")
def rig():
    with Lab() as lab:
        rig = Rig(lab, UPLINKS)
        # DPDK's driver sets no limit on a frame's buffers, and QEMU takes that for a limit of one.
        rig.uplinks["vmxnet3"].other_mtu = 1900
        lines = []
        for name, uplink in rig.uplinks.items():
            devices = " ".join(map(rig.guest.pci_address, uplink.nics))
            rig.guest.ctl(f"bind {devices}")
            start = f"dpdk-bond {name} active-backup" if name == "bond" else f"dpdk-port {name}"
            lines.append(f"{start} {devices} {uplink.address}/24\n")
        with rig.serving("".join(lines) + "dataplane-cores 0,0"):
            yield rig


@pytest.fixture(scope="module", params=EVENTS)
def event(request, rig):
    rig.happen(request.param)
    return request.param


@pytest.mark.parametrize("name", UPLINKS)
def test_traffic_after(rig, event, name):
    rig.check(name, "dpdk")
