"""More of host_table.py, for devices and qdiscs that only the guest's kernel is sure to have.

The guest is the server. Its rows count answered pings, so they cannot tell the directions apart.
"""

import contextlib
import re
import time
from dataclasses import dataclass

import pytest

from harness import STOCK, Capture, link, ping, wait_reachable
from harness.cable import Cable, access_port
from harness.daemon import merge_config
from harness.guest import GUEST_PATIENCE, Guest
from harness.lab import SERVER_DEFAULTS, SERVER_INNER
from harness.sites import (ADDRESSES, ALL, MACS, NONE, PEER_PORT, SIZE, SOME, Frame, Seen,
                           Variant, frames_seen, sees, share, shell_variables)
from host_table import (BAN, CUT_OFF, EITHER, EVERYTHING, FAST, GRACE, KINDS, TRICKLE, USUAL,
                        Change, Row, Socket, qdisc, tc_filter)

VARIABLES = shell_variables(Variant())
PINGS = 1000

PROGRAMS = """
    #include <linux/bpf.h>
    #define SECTION(name) __attribute__((section(name), used))
    SECTION("tc") int no_long_frames(struct __sk_buff *skb) { return skb->len > 1000 ? 2 : 0; }
    SECTION("cgroup_skb/egress") int no_long_packets(struct __sk_buff *skb)
    {
        unsigned char *ip = (void *)(long)skb->data;
        return skb->len <= 1000 || ip + 20 > (unsigned char *)(long)skb->data_end || ip[9] != 17;
    }
"""


@dataclass(frozen=True)
class Stack:
    """`build` makes the device `top` over wan0 and wan1. Its rows are tried one after another."""
    name: str
    modules: str
    build: str
    rows: list
    vlan: int = 0
    config: str = ""
    table: str = "main"
    rarely: bool = False


def bond(name, options):
    return f"""link add {name} type bond miimon 100 {options}
        link set wan0 down\nlink set wan1 down
        link set wan0 master {name}\nlink set wan1 master {name}\nlink set {name} up"""


ESP = Change("""ip xfrm state add src $us dst $peer proto esp spi 300 enc 'ecb(cipher_null)' '' \\
        auth 'hmac(sha256)' 0123456789abcdef
    ip xfrm policy add src $us dst $peer dir out tmpl proto esp mode transport""",
             "ip xfrm policy flush; ip xfrm state flush")
LESS = sees(inbound=SOME, outbound=SOME)
BY_SECOND = sees(Frame(link=1))
UNPLUG = Change("# the first NIC's cable is pulled out")
AS_BUILT = Row("as built", USUAL, FAST)
VLAN_BRIDGE = """link add {0} up type bridge vlan_filtering 1 forward_delay 0 mcast_snooping 0 {1}
    link set wan0 master {0}"""

STACKS = [
    Stack("bond", "bonding", bond("top", "mode active-backup"), [
        AS_BUILT,
        Row("failover", BY_SECOND, FAST, UNPLUG),
        Row("another member is made active", USUAL, FAST,
            Change("ip link set top type bond active_slave wan0"), rarely=True),
        Row("ban", CUT_OFF, EITHER, BAN, rarely=True),
        Row("shaper on a member", LESS, Socket("wan0"), qdisc("wan0", TRICKLE), rarely=True)]),
    Stack("VLAN on a hashing bond", "bonding 8021q",
          bond("pair", "mode balance-xor xmit_hash_policy layer2") +
          "\nlink add link pair name top type vlan id 7", [
              Row("as built", BY_SECOND, FAST),
              Row("a member leaves", USUAL, FAST,
                  Change("ip link set wan1 down", far="ip link set eth1 nomaster"))],
          vlan=7, rarely=True),
    Stack("round-robin bond", "bonding", bond("top", "mode balance-rr"),
          [Row("as built", sees(Frame(), Frame(link=1)), EITHER)], rarely=True),
    Stack("VLAN", "8021q", "link add link wan0 name top type vlan id 7", [
        AS_BUILT,
        Row("ban", CUT_OFF, EITHER, BAN),
        Row("shaper on the VLAN", LESS, Socket("top"), qdisc("top", TRICKLE)),
    ], vlan=7, rarely=True),
    Stack("VLAN-aware bridge", "bridge", VLAN_BRIDGE.format("top", "vlan_default_pvid 7"), [
        Row("port tags the VLAN", USUAL, FAST, given=Change("bridge vlan add dev wan0 vid 7")),
        Row("port leaves the VLAN", CUT_OFF, EITHER,
            Change("bridge vlan delete dev wan0 vid 7", "bridge vlan add dev wan0 vid 7")),
    ], vlan=7),
    Stack("VLAN on a VLAN-aware bridge", "bridge 8021q",
          VLAN_BRIDGE.format("br0", "") + "\nlink add link br0 name top type vlan id 7", [
              Row("port is untagged", USUAL, FAST, given=Change("""
                  bridge vlan add dev br0 vid 7 self
                  bridge vlan add dev wan0 vid 7 pvid untagged"""))], rarely=True),
    Stack("VRF", "vrf", "link set wan0 down\nlink set wan0 name top\n"
          "link add red up type vrf table 9\nlink set top master red", [
              Row("as built", USUAL, EITHER), Row("ban", CUT_OFF, EITHER, BAN)],
          config="bind-dev red", table="9", rarely=True),
    Stack("plain NIC", "sch_fq sch_fq_codel sch_cake sch_netem act_police cls_matchall cls_bpf "
          "esp4 xfrm_user authenc echainiv crypto_null", "link set wan0 down\n"
          "link set wan0 name top", [
              Row("fq_codel", USUAL, FAST, qdisc("top", "fq_codel")),
              Row("fq", USUAL, FAST, qdisc("top", "fq")),
              Row("fq with a rate", LESS, Socket("top"),
                  qdisc("top", "fq maxrate 300kbit flow_limit 10")),
              Row("cake", LESS, Socket("top"), qdisc("top", "cake bandwidth 300kbit memlimit 20k")),
              Row("netem", LESS, Socket("top"), qdisc("top", "netem loss 10%")),
              Row("policer", LESS, Socket("top"), tc_filter(
                  "top", "ingress", "matchall action police rate 300kbit burst 10k drop")),
              Row("tc program", CUT_OFF, Socket("top"),
                  tc_filter("top", "egress", "bpf direct-action object programs.o section tc")),
              Row("cgroup program", CUT_OFF, Socket("cgroup"), Change(
                  "bpftool cgroup attach /sys/fs/cgroup egress name no_long_packets",
                  "bpftool cgroup detach /sys/fs/cgroup egress name no_long_packets"),
                  given=Change("""mount -t cgroup2 cgroup /sys/fs/cgroup
                      mount -t bpf bpf /sys/fs/bpf
                      bpftool prog loadall programs.o /sys/fs/bpf/programs""")),
              Row("ESP", sees(Frame(protocol="esp"), inbound=NONE, outbound=NONE), EITHER, ESP)],
          rarely=True),
]


class GuestSite:
    """As harness.sites.Site, but both uplinks lead to one switch."""

    def __init__(self, lab, stack):
        self.lab, self.stack = lab, stack
        self.switch, self.far = lab.host("switch"), lab.host("peer")
        for index in range(2):
            link(self.switch, "", self.far, "", a_name=f"port{index}", b_name=f"eth{index}",
                 offloads=False)
        self.far.bridge("br0", "eth0", "eth1", addresses=f"{ADDRESSES['gateway'][0]}/24")
        self.far.ip(f"link set br0 address {MACS['gateway']}",
                    f"address add {ADDRESSES['peer'][0]} dev lo",
                    *(f"link set eth{index} type bridge_slave isolated on" for index in range(2)))
        self.guest = Guest(lab, self.switch, ["virtio"] * 2, iommu=False, modules=[
            "tun", "nf_tables", "sch_tbf", "sch_ingress", *stack.modules.split()])
        self.shell(f"""ethtool -K eth0 tx off; ethtool -K eth1 tx off
            echo 4000000 >/proc/sys/net/core/rmem_default
            ip -batch - <<END
            link set eth0 name wan0 address {MACS['us']} up
            link set eth1 name wan1 address {MACS['us2']} up
            {stack.build}
            link set top up
            address add $us/24 dev top
            route add default via $gateway dev top table {stack.table}\nEND""")

    def shell(self, commands):
        self.guest.run(f"set -e; {VARIABLES}\n{commands}")

    def cables(self):
        return [access_port(self.switch, f"tap{index}", f"port{index}", self.stack.vlan)
                if self.stack.vlan else Cable(self.switch, f"tap{index}", f"port{index}")
                for index in range(2)]

    @contextlib.contextmanager
    def tunnel(self, kind):
        """With light traffic, so that the peer is never idle."""
        self.kind = kind
        self.server = self.guest.daemon(kind.path, merge_config(
            SERVER_DEFAULTS, f"setenv opt disable-dco\n{self.stack.config}"), kind.name).wait_log()
        client = self.lab.client(STOCK, self.far, f"-nobind\nlocal {ADDRESSES['peer'][0]}\n"
                                 f"lport {PEER_PORT}\ntls-timeout 1", wait=False)
        client.wait_ready(timeout=GUEST_PATIENCE)
        pings = self.lab.start(self.far, "ping", "-qn", "-i", 0.05, "-w", 900, SERVER_INNER)
        yield
        pings.stop()
        client.stop()
        assert self.server.stop() == 0

    def look(self, expected):
        count, wait = (PINGS, 30) if expected.inbound == ALL else (PINGS // 4, 1)
        with Capture(self.far, "eth0") as first, Capture(self.far, "eth1") as second:
            answered = ping(self.far, SERVER_INNER, count, size=SIZE, interval=0.002, timeout=wait)
        arrived = share(answered.received, count)
        return Seen(arrived, arrived, frames_seen((first, second), 1194))

    def counts(self):
        ways = self.server.status()["ways"]
        return [ways[way]["received"]["packets"] + ways[way]["sent"]["packets"]
                for way in ("fast", "socket")]

    def check(self, row):
        what = f"{row.name}, under {self.kind.name}"
        if not self.kind.is_penstock or row.way == EITHER:
            assert self.look(row.seen) == row.seen, what
            return
        for _ in range(4):
            before = self.counts()
            assert self.look(row.seen) == row.seen, what
            fast, slow = (count - earlier for count, earlier in zip(self.counts(), before))
            if row.way != FAST or slow < 0.01 * (fast + slow):
                break
        else:
            pytest.fail(f"{what}: {fast} fast, {slow} slow: {self.server.status()['clients']}")
        if row.way != FAST:
            assert not fast, what
            for command in ("status", "doctor --seconds 0.1"):
                report = self.guest.ctl(f"--pid {self.server.pid} {command}").stdout
                assert re.search(rf"socket.*\b{row.way.culprit}\b", report), f"{what}: {report}"

    def try_row(self, row):
        wait_reachable(self.far, SERVER_INNER)
        if row.change == UNPLUG:
            self.guest.set_link(0, False)
        if row.change.far:
            self.far.run(row.change.far)
        if row.change.do:
            self.shell(row.change.do)
            time.sleep(GRACE)
        self.check(row)
        if row.change == UNPLUG:
            self.guest.set_link(0, True)
        if row.change.undo:
            self.shell(row.change.undo)


@pytest.mark.parametrize("kind", KINDS if EVERYTHING else KINDS[-1:], ids=lambda kind: kind.name)
@pytest.mark.parametrize("stack", [stack for stack in STACKS if EVERYTHING or not stack.rarely],
                         ids=lambda stack: stack.name.replace(" ", "_"))
@pytest.mark.guest
def test_stack(lab, stack, kind):
    site = GuestSite(lab, stack)
    site.far.run("clang -O2 -target bpf -idirafter /usr/include/x86_64-linux-gnu -o programs.o -c "
                 f"{lab.write('programs.c', PROGRAMS)}")
    rows = [row for row in stack.rows if EVERYTHING or not row.rarely]
    for row in rows:
        if row.given.do:
            site.shell(row.given.do)
    first, second = site.cables()
    with first, second, site.tunnel(kind):
        for row in rows:
            site.try_row(row)
