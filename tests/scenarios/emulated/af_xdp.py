"""NICs that the kernel keeps, and its bond, through all that can happen to a running server."""

import re

import pytest

from harness import Lab, wait_for
from harness.emulated import EVENTS, PATIENCE, Rig

UPLINKS = {"igb": ["igb"], "virtio": ["virtio-rss"], "vmxnet3": ["vmxnet3"],
           "polled": ["virtio"], "bond": ["virtio", "igb"]}
QUEUES = 4


@pytest.fixture(scope="module")
def rig():
    with Lab() as lab:
        rig = Rig(lab, UPLINKS, ["bonding", "xsk_diag"])
        for name, members in UPLINKS.items():
            if "igb" in members:  # which refuses a larger one while it has an XDP program
                rig.uplinks[name].other_mtu = 1300
        rig.guest.run(f"""set -e
            ip link set nic0 name igb; ethtool -L igb combined {QUEUES}
            ip link set nic1 name virtio; ethtool -L virtio combined 2
            ip link set nic2 name vmxnet3; ethtool -K vmxnet3 lro off
            ip link set nic3 name polled
            echo 2 >/sys/class/net/polled/napi_defer_hard_irqs
            echo 2000000 >/sys/class/net/polled/gro_flush_timeout
            ip link add bond type bond mode active-backup miimon 100
            ip link set nic4 master bond; ip link set nic5 master bond\n""" + "".join(
            f"ip address add {uplink.address}/24 dev {name}; ip link set {name} up\n"
            for name, uplink in rig.uplinks.items()))
        with rig.serving("dataplane-cores 0,0"):
            yield rig


@pytest.fixture(scope="module", params=EVENTS)
def event(request, rig):
    if request.param == "killed-dataplane":
        rig.guest.run("modprobe mlx5_core")  # the next one uses that driver's size of chunk
    rig.happen(request.param)
    return request.param


@pytest.mark.parametrize("name", UPLINKS)
def test_traffic_after(rig, event, name):
    rig.check(name, "af_xdp")
    if name == "igb":
        assert rig.port(name).items() >= {"mode": "zero-copy", "queues": QUEUES}.items()
    if name == "virtio":  # no buffer holds a frame of the other MTU
        large = rig.uplinks[name].mtu > 1500
        assert rig.port(name)["mode"] == ("copy" if large else "zero-copy")
    if name == "polled" and event in ("start", "upgrade"):
        before = polled_frames(rig)
        # On one CPU, the driver's own timer gets to most frames first.
        wait_for(lambda: rig.check(name, "af_xdp") or polled_frames(rig) > before,
                 "a worker to run the driver", PATIENCE)
    if name == "igb" and event in ("start", "killed-dataplane"):
        check_each_queue(rig, 2304 if event == "start" else 3072)


def polled_frames(rig):
    return int(rig.guest.run("nstat -asz TcpExtBusyPollRxPackets").stdout.split()[-2])


def check_each_queue(rig, chunk):
    """The workers' queues share the pool, and the others have memory of their own."""
    def received(queue):
        statistics = rig.guest.run("ethtool -S igb").stdout
        return int(re.search(rf"rx_queue_{queue}_packets: (\d+)", statistics)[1])

    sockets = rig.guest.run("ss --xdp -e").stdout
    memories = {int(queue): memory for queue, *memory in re.findall(
        r" igb:q(\d).*?umem\(id:(\d+).*?chunk_size:(\d+)", sockets, re.DOTALL)}
    assert memories[0] == memories[1] != memories[2] and memories[0][1] == str(chunk), sockets
    for queue in range(QUEUES):
        rig.guest.run(f"ethtool -X igb weight {'0 ' * queue} 1")
        before = received(queue)
        rig.check("igb", "af_xdp")
        wait_for(lambda: received(queue) >= before + 150, f"queue {queue} to be used", PATIENCE)
