"""What needs Linux 6.14 or later: a stall in zero-copy mode, and VLAN tags that are stripped."""

import pytest

from harness import (PENSTOCK, SERVER_INNER, SERVER_OUTER, STOCK, Datagram, inject, ping, wait_for,
                     wait_reachable)
from harness.daemon import merge_config
from harness.emulated import CurrentGuest
from harness.guest import GUEST_PATIENCE
from harness.lab import SERVER_DEFAULTS


def serve(lab, guest, config):
    """A server in the guest, and a stock client on the other end of its NIC."""
    guest.host.ip("address add 192.0.2.2/24 dev tap0")
    guest.run(f"ip link set eth0 up && ip address add {SERVER_OUTER}/24 dev eth0")
    server = guest.daemon(PENSTOCK.path, merge_config(SERVER_DEFAULTS, config)).wait_log()
    client = lab.client(STOCK, guest.host)
    wait_reachable(guest.host, SERVER_INNER, GUEST_PATIENCE)
    return server, client


@pytest.mark.parametrize("nic, queues", [("igb", 1), ("virtio-rss", 2)])
def test_a_stalled_dataplane_leaves_the_host_its_buffers(lab, nic, queues):
    host = lab.host("outside")
    guest = CurrentGuest(lab, host, [nic])
    guest.run(f"ethtool -L eth0 combined {queues}")
    guest.run("ethtool -K eth0 rxvlan off")  # or bypass would leave the LAN to the kernel
    server, client = serve(lab, guest, "bypass eth0 10.9.0.0/24")
    server.wait_log(f"eth0: AF_XDP, zero-copy, {queues} queue")
    macs = [bytes.fromhex(mac.replace(":", "")) for mac in (host.mac("tap0"), guest.mac(0))]
    frames = [bytes(Datagram(*macs, f"10.9.0.{n}", client.address(), n, 9, b"flood"))
              for n in range(1, 201)]

    def flood(bursts):
        for _ in range(bursts):
            inject(host, *frames, device="tap0")
            assert ping(host, SERVER_OUTER, 2)

    def bypassed():
        return server.status()["ways"]["bypass"]["received"]["packets"]

    flood(1)
    wait_for(lambda: bypassed() == 200, "every queue to deliver", GUEST_PATIENCE)
    dataplane = guest.run(f"pgrep -P {server.pid} -f penstock-dataplane").stdout.split()[0]
    guest.run(f"kill -STOP {dataplane}")
    flood(15 * queues)
    assert ping(host, SERVER_OUTER, 50)
    guest.run(f"kill -CONT {dataplane}")
    wait_for(lambda: server.status()["drops"]["port_receive"] > 1000, "the overflow to be counted",
             GUEST_PATIENCE)
    before = bypassed()
    flood(1)
    wait_for(lambda: bypassed() >= before + 200, "every queue to recover", GUEST_PATIENCE)
    assert ping(host, SERVER_INNER, 5, size=1300, timeout=30)
    assert server.stop() == 0


def test_a_lan_on_a_vlan_is_known_by_its_stripped_tag(lab):
    guest = CurrentGuest(lab, lab.host("outside"), modules=["8021q", "veth"])
    guest.run("""ip netns add far && ip -batch - <<END && ip -n far -batch - <<END
        link add trunk address 02:00:00:00:00:07 type veth peer name plain netns far
        link set trunk up
        link add link trunk name lan up type vlan id 5
        address add 10.7.0.1/24 dev lan\nEND
        link set plain up
        link add link plain name right up type vlan id 5
        link add link plain name wrong up type vlan id 6
        address add 10.7.0.2/24 dev right
        address add 10.7.0.3/32 dev wrong
        address add 10.7.0.4/32 dev plain\nEND""")
    server, client = serve(lab, guest, f"""
        local {SERVER_OUTER}
        bypass lan 10.7.0.0/24
        push "route 10.7.0.0 255.255.255.0"
    """)

    def answered(device):
        return guest.run(
            f"ip -n far neighbour replace {client.address()} lladdr 02:00:00:00:00:07 dev {device};"
            f"ip netns exec far ping -c 2 -i 0.2 -W 1 -I {device} {client.address()}",
            check=False).returncode == 0

    # The guest's kernel does not forward, so only the bypass can carry this.
    wait_for(lambda: answered("right"), "the LAN to reach the client", GUEST_PATIENCE)
    before = server.status()["ways"]["bypass"]["received"]
    assert not answered("wrong") and not answered("plain")
    assert server.status()["ways"]["bypass"]["received"] == before
    assert "hides VLAN tags" not in server.log()
