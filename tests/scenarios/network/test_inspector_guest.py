"""The rest of test_inspector.py: on Debian's kernel, with the capabilities of the systemd units.

A cgroup program is attached only here, since every daemon on the machine would see it.
"""

import re
from pathlib import Path

import pytest

from harness.daemon import program
from harness.guest import Guest
from harness.process import wait_for

CGROUP_PROGRAM = """
    __attribute__((section("cgroup_skb/ingress"), used)) int let_pass(void *skb) { return 1; }
"""


def as_a_unit():
    """A prefix that leaves the capabilities which both of the systemd units have."""
    unit = (Path(__file__).parents[3] / "systemd/daemon.in").read_text()
    held = re.findall(r"CAP_(\w+)", " ".join(re.findall("(?m)^CapabilityBoundingSet=.*", unit)))
    return ["setpriv", "--bounding-set=-all," + ",".join(f"+{name.lower()}" for name in held)]


@pytest.mark.guest
def test_what_needs_the_modules_of_debians_kernel(lab):
    bridged = "ebtables-legacy -F; ebtables-legacy -X; ebtables-legacy"
    root = "tc qdisc replace dev eth0 root"
    flower = ("tc filter del dev eth0 ingress; tc filter add dev eth0 ingress protocol ip flower"
              " src_ip 192.0.2.0/24 ip_proto udp dst_port")
    rows = [
        ("tc qdisc show dev eth0 | grep noqueue", None),
        (f"{root} mq; tc qdisc show dev eth0 | grep 'fq_codel.*parent'", None),
        (f"{root} fq_codel", None),
        (f"{root} pfifo_fast", None),
        (f"{root} fq", None),
        (f"{root} fq maxrate 5mbit", "qdisc fq"),
        (f"{root} cake", None),
        (f"{root} cake bandwidth 5mbit", "qdisc cake"),
        (f"{root} handle 1: mq; tc qdisc add dev eth0 parent 1:2 netem delay 1ms", "qdisc netem"),
        ("tc qdisc replace dev eth0 parent 1:2 handle 2: fq_codel", None),
        ("tc filter add dev eth0 parent 2: u32 match u32 0 0", "filter u32"),
        (f"tc qdisc del dev eth0 root; tc qdisc add dev eth0 clsact; {flower} 1194", "flower"),
        (f"{flower} 53", None),
        ("modprobe -a ebtable_filter ebt_ip ebt_limit ebt_log ebt_mark;"
         f"{bridged} -A INPUT -p ip --ip-proto udp --ip-dport 53 --limit 5/s -j ACCEPT", None),
        ("ebtables-legacy -N a -P RETURN; ebtables-legacy -A INPUT -i eth+ -j a;"
         "ebtables-legacy -A a -p ip --ip-src 192.0.2.2 --limit 5/s -j DROP",
         "^ebtables-legacy table filter, chain a, rule 1 has a rate limit$"),
        ("ebtables-legacy -I INPUT -j mark --mark-set 1 --mark-target ACCEPT", None),
        (f"{bridged} -A OUTPUT --log", "chain OUTPUT, rule 1 logs"),
        ("ebtables-legacy -F; ! lsmod | grep ebtable_nat", None),
        ("modprobe nft_queue; nft 'table ip t { chain c { type filter hook input priority 0;"
         " queue num 1 bypass; }; }'", "queues"),
        ("nft flush ruleset; iptables-legacy -A INPUT -m limit --limit 5/s -j ACCEPT", "limit"),
        ("iptables-legacy -F", None),
        ("ip xfrm policy add dst 192.0.2.2 dir out tmpl proto esp", "IPsec policy"),
        ("ip xfrm policy flush; mount -t cgroup2 cgroup /sys/fs/cgroup;"
         "mkdir -p /sys/fs/cgroup/slice/unit /sys/fs/cgroup/other; mount -t bpf bpf /sys/fs/bpf;"
         "cat /run/pid >/sys/fs/cgroup/slice/unit/cgroup.procs;"
         "bpftool prog load cgroup.o /sys/fs/bpf/program;"
         "bpftool cgroup attach /sys/fs/cgroup/slice ingress name let_pass", "cgroup /slice/unit$"),
        ("cat /run/pid >/sys/fs/cgroup/other/cgroup.procs", None),
        ("umount /sys/fs/cgroup", "cgroup cannot be read"),
    ]
    outside = lab.host("outside")
    outside.run(f"clang -O2 -target bpf -o {lab.directory}/cgroup.o -c "
                f"{lab.write('cgroup.c', CGROUP_PROGRAM)}")
    guest = Guest(lab, outside, nics=(), iommu=False, modules=[
        "veth", "bridge", "sch_fq", "sch_cake", "sch_netem", "sch_ingress", "cls_flower",
        "cls_u32"])
    # One inspector throughout, which starts before the kernel has any module for netfilter.
    guest.run("ip link add eth0 numtxqueues 2 up type veth peer eth1 numrxqueues 2;"
              "ip link add br0 type bridge; mkfifo /run/question /run/answer;"
              f"{' '.join(as_a_unit())} {program('ask-inspector')} <>/run/question 1<>/run/answer &"
              "echo $! >/run/pid")

    def answers(expected):
        line = guest.run("echo 192.0.2.1 1194 192.0.2.2 40000 br0,eth0 br0,eth0 0 1 >/run/question;"
                         "read -r _ _ reason </run/answer; echo $reason").stdout
        return re.search(expected or "^$", line)
    for commands, expected in rows:
        guest.run(f"set -e; {commands}")
        wait_for(lambda: answers(expected), f"{expected} after {commands}")
