"""Which rules, qdiscs and policies send a peer to the socket.

Each row is set up with the real tool, and `ask-inspector` says what the supervisor would find for
the flow between 192.0.2.1:1194 and 192.0.2.2:40000 on eth0. None means no obstacle.
"""

import ctypes
import os
import re
import struct
import subprocess
import time

import pytest

from harness.daemon import program
from harness.firewalls import start_firewalld, with_firewalls
from harness.guest import Guest
from harness.network import link
from harness.process import wait_for


class Inspector:
    def __init__(self, host, *prefix):
        self.host = host
        with host.entered():
            self.process = subprocess.Popen([*prefix, program("ask-inspector")], text=True,
                                            stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, ipv6=False, devices="eth0", passtos=False, times=1, peer="192.0.2.2 40000"):
        ends = "2001:db8::1 1194 2001:db8::2 40000" if ipv6 else f"192.0.2.1 1194 {peer}"
        print(ends, devices, devices, int(passtos), times, file=self.process.stdin, flush=True)
        version, announcements, reason = self.process.stdout.readline()[:-1].split(" ", 2)
        self.version, self.announcements = int(version), int(announcements)
        return reason or None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()
        assert self.process.returncode == 0


@pytest.fixture
def host(lab):
    made = lab.host("server")
    link(made, "192.0.2.1/24 2001:db8::1/64", lab.host("client"), "192.0.2.2/24")
    return made


def check(host, rows, set_up, **flow):
    """Rows are (what to set up, a pattern for the reason or None)."""
    wrong = []
    for row, expected in rows:
        set_up(row)
        with Inspector(host) as inspector:
            reason = inspector.ask(**flow)
        if not (re.search(expected, reason or "") if expected else reason is None):
            wrong.append(f"{row}\n    expected {expected}, found {reason}")
    assert not wrong, "\n".join(wrong)


def nft(host, family="inet"):
    """A row is input rules, or a table's contents, where IN{ and the like open a base chain."""
    hooks = {"IN": "input priority 0", "OUT": "output priority 0", "RAW": "prerouting priority raw",
             "FORWARD": "forward priority 0", "POST": "postrouting priority 0",
             "INGRESS": "ingress device eth0 priority 0", "EGRESS": "egress device eth0 priority 0"}

    def set_up(row):
        text = row if re.search(r"[A-Z]\{|chain ", row) else f"IN{{ {row}; }}"
        text = re.sub(r"([A-Z]+)\{", lambda hook: f"chain {hook[1].lower()}_ {{ type filter hook "
                      f"{hooks[hook[1]]};", text)
        host.nft(f"flush ruleset\ntable {family} t {{ {text}\n}}")
    return set_up


LIMIT = "limit rate over 10/second drop"
MANY = ", ".join(f"10.{i // 250}.{i % 250}.1" for i in range(3000))

NFT_OBSTACLES = [
    ("udp dport 1194 quota over 200 kbytes drop",
     r"^nftables table inet t, chain in_, handle 2 has a quota$"),
    (LIMIT, "rate limit"),
    ("policy drop; limit rate 10/second accept", "rate limit"),
    ("limit rate over 1/second log", "without a limit"),
    ("limit rate 1/second log drop", "rate limit"),
    ("limit rate 1/second meta mark set 1", "rate limit"),
    ("ct bytes > 1000000 drop", "has carried"),
    ("ct count over 5 drop", "limits connections"),
    ("meter m { ip saddr limit rate over 9/second } drop", "set or meter"),
    ("set s { type ipv4_addr; flags dynamic; }; IN{ update @s { ip saddr }; }", "set or meter"),
    ("numgen random mod 100 < 20 drop", "by chance"),
    ("meta mark set numgen inc mod 2", "by chance"),
    ("meta random < 1000 drop", "by chance"),
    ("meta length > 1000 drop", "length"),
    ("OUT{ udp length 8 accept; udp sport 1194 drop; }", "differs between packets"),
    ("ip id 7 drop", "differs between packets"),
    ("ip dscp ef drop", "differs between packets"),
    ("@th,64,8 0x48 drop", "contents"),
    ("@nh,224,8 0x48 drop", "differs between packets"),
    ("meta length vmap { 0-99 : accept, 100-200 : drop }", "length"),
    ("meta mark set meta length map { 100 : 1 }", "length"),
    ("udp dport 1194 log", "without a limit"),
    ("log tcp dport 22 accept", "without a limit"),
    ("udp dport 1194 counter", "counts packets"),
    ("counter c {}; IN{ counter name c accept; }", "named counter"),
    ("quota q { over 1 mbytes }; IN{ quota name ip saddr map { 192.0.2.2 : q } drop; }", "quota"),
    ("set s { type ipv4_addr; limit rate over 1/second; elements = { 192.0.2.2 } };"
     "IN{ ip saddr @s drop; }", "set with limits"),
    ("set s { type ipv4_addr; counter; elements = { 192.0.2.2 } }; IN{ ip saddr @s; }", "counts"),
    ("RAW{ meta l4proto udp tproxy to :9; }", "proxy"),
    ("OUT{ udp sport set 53; }", "rewrites"),
    ("OUT{ ip id set 0; }", "rewrites"),
    ("meta nftrace set 1", "traces"),
    ("OUT{ udp sport 1194 ip daddr 192.0.2.2 oifname \"eth*\" " + LIMIT + "; }", "chain out_"),
    (f"POST{{ oif eth0 {LIMIT}; }}", "chain post_"),
    (f"INGRESS{{ {LIMIT}; }}", "chain ingress_"),
    (f"udp dport {{ 53, 1000-1194 }} {LIMIT}", "limit"),
    (f"udp dport {{ 53, 1194-65535 }} {LIMIT}", "limit"),
    (f"udp dport != {{ 53, 1195-2000 }} {LIMIT}", "limit"),
    (f"udp dport >= 1194 udp dport <= 1194 udp sport 39000-41000 {LIMIT}", "limit"),
    (f"ip saddr . udp dport {{ 192.0.2.0/24 . 1000-2000 }} {LIMIT}", "limit"),
    (f"meta mark 1 accept; {LIMIT}", "limit"),
    (f"ct state established {LIMIT}", "limit"),
    (f"RAW{{ ct state established accept; {LIMIT}; }}", "limit"),
    (f"RAW{{ udp dport 1194 notrack; }}; IN{{ ct state established accept; {LIMIT}; }}", "limit"),
    (f"RAW{{ udp dport 1194 notrack; }}; OUT{{ ct state new {LIMIT}; }}", "limit"),
    (f"OUT{{ meta mark set 1; oifname eth9 {LIMIT}; }}", "limit"),
    (f"chain a {{ {LIMIT}; }}; IN{{ jump a; }}", "chain a,"),
    (f"chain a {{ return; }}; IN{{ jump a; {LIMIT}; }}", "chain in_"),
    (f"chain a {{ {LIMIT}; }}; IN{{ iifname vmap {{ eth0 : goto a, lo : accept }}; }}", "chain a,"),
    (f"chain a {{ {LIMIT}; }}; IN{{ meta mark vmap {{ 1 : accept, 2 : jump a }}; }}", "chain a,"),
    (f"chain a {{ {LIMIT}; }}; IN{{ udp dport vmap {{ 1 : accept, * : jump a }}; }}", "chain a,"),
    (f"udp dport vmap {{ 1194 : continue }} {LIMIT}", "limit"),
    ("chain a { drop; }; IN{ limit rate 1/second jump a; }", "rate limit"),
    ("chain a { ip saddr 192.0.2.2 drop; }; IN{ limit rate 1/second jump a; }", "rate limit"),
    ("chain a { ip saddr 192.0.2.2 notrack; }; RAW{ jump a; };"
     f"IN{{ ct state established accept; {LIMIT}; }}", "limit"),
    (f"ip saddr 192.0.2.9 log accept; udp sport 40000 {LIMIT}", "handle 3 has a rate limit$"),
    (f"OUT{{ ip daddr 192.0.2.2 udp dport 40000 {LIMIT}; }}", "limit"),
    (f"jump {{ {LIMIT}; }}", "limit"),
    (f"set s {{ type ipv4_addr; timeout 1h; elements = {{ 192.0.2.2 }} }};"
     f"IN{{ ip saddr @s accept; {LIMIT}; }}", "limit"),
    (f"set s {{ type ipv4_addr; }}; FORWARD{{ add @s {{ ip saddr }}; }};"
     f"IN{{ ip saddr @s {LIMIT}; }}", "limit"),
    (f"ip saddr {{ {MANY}, 192.0.2.2 }} {LIMIT}", "limit"),
]

NFT_HARMLESS = [
    "udp dport 1194 counter accept",
    "ip saddr 192.0.2.2 counter drop",
    "meta mark set 1; ct mark set meta mark; meta priority set none; meta mark 2 reject",
    f"tcp dport 1194 {LIMIT}",
    f"udp dport 1195 {LIMIT}; udp sport 1194 {LIMIT}; udp dport > 1194 {LIMIT}",
    f"udp dport < 1194 {LIMIT}; udp dport != 1000-2000 {LIMIT}",
    f"udp dport {{ 53, 1000-1193, 1195-2000 }} {LIMIT}",
    f"ip saddr . udp dport {{ 192.0.2.0/24 . 1-1193, 10.0.0.0/8 . 1194 }} {LIMIT}",
    f"ip saddr 192.0.3.0/24 {LIMIT}; ip daddr != 192.0.2.1 {LIMIT}; ip6 saddr ::/1 {LIMIT}",
    f"iifname tun0 {LIMIT}; iif lo {LIMIT}; iifname \"wg*\" {LIMIT}; pkttype broadcast {LIMIT}",
    f"ct state new {LIMIT}; ct state {{ invalid, untracked }} {LIMIT}",
    f"ip frag-off & 0x1fff != 0 {LIMIT}; icmp type echo-request {LIMIT}",
    f"ct state established,related accept; {LIMIT}",
    f"ct state vmap {{ established : accept, invalid : drop }}; {LIMIT}",
    f"RAW{{ udp dport 53 notrack; }}; IN{{ ct state established accept; {LIMIT}; }}",
    f"ip saddr 192.0.2.2 udp sport 40000 accept; {LIMIT}",
    f"RAW{{ ip saddr 192.0.2.9 notrack; }}; IN{{ ct state established accept; {LIMIT}; }}",
    "meta length > 1000 udp dport 53 drop",
    "limit rate 1/second counter log",
    "chain a { log; }; IN{ limit rate 1/second jump a; }",
    "policy drop; meta mark 1 accept; counter; log",
    "chain a { log; drop; }; IN{ meta mark 1 jump a; }",
    f"chain a {{ accept; }}; IN{{ jump a; {LIMIT}; }}",
    f"chain a {{ }}; IN{{ goto a; {LIMIT}; }}",
    f"chain a {{ {LIMIT}; }}; IN{{ iifname vmap {{ tun0 : jump a, eth0 : accept }}; }}",
    f"FORWARD{{ {LIMIT}; }}; chain unused {{ {LIMIT}; }}",
    f"flags dormant; IN{{ {LIMIT}; }}",
    "chain n { type nat hook postrouting priority 100; log; counter; masquerade; }",
    "OUT{ ip dscp set ef; ip ttl set 9; ip dscp cs1 drop; tcp option maxseg size set 1000; }",
    "fib saddr . iif oif missing drop; meta hour \"01:00\"-\"02:00\" drop",
    "set s { type ipv4_addr; flags dynamic; }; IN{ tcp dport 22 add @s { ip saddr };"
    " ip saddr @s log drop; }",
    f"set s {{ type ipv4_addr; elements = {{ 192.0.2.9 }} }}; IN{{ ip saddr @s {LIMIT}; }}",
    f"ip saddr {{ {MANY} }} drop",
    # fail2ban, with a jail for the VPN's own port
    "set f2b { type ipv4_addr; elements = { 192.0.2.9 } }; chain f2b { type filter hook input"
    " priority -1; udp dport { 1194 } ip saddr @f2b reject; meta l4proto { tcp } ip saddr @f2b"
    " reject; }",
]


def test_nftables(host):
    check(host, NFT_OBSTACLES + [(row, None) for row in NFT_HARMLESS], nft(host))


def test_nftables_families(host):
    check(host, [(LIMIT, "table ip t"), ("dup to 192.0.2.9", "copies")], nft(host, "ip"))
    check(host, [(LIMIT, None)], nft(host, "ip6"))
    check(host, [(LIMIT, None)], nft(host, "ip"), ipv6=True)
    check(host, [(f"ip6 saddr 2001:db8::/64 udp dport 1194 {LIMIT}", "table ip6 t"),
                 (f"ip6 saddr 2001:db9::/64 {LIMIT}; ip6 nexthdr tcp {LIMIT}", None),
                 (f"rt type 0 {LIMIT}; exthdr frag exists {LIMIT}", None),
                 ("OUT{ ip6 dscp set ef; ip6 hoplimit set 9; }", None),
                 ("ip6 length > 100 drop", "differs")], nft(host, "ip6"), ipv6=True)
    check(host, [(f"INGRESS{{ udp dport 1194 {LIMIT}; }}", "table netdev t"),
                 (f"INGRESS{{ ether type arp {LIMIT}; ip saddr 192.0.2.2 drop; }}", None),
                 (f"chain c {{ type filter hook ingress device lo priority 0; {LIMIT}; }}", None),
                 (f"chain c {{ type filter hook ingress devices = {{ lo, eth0 }} priority 0;"
                  f" {LIMIT}; }}", "limit"),
                 ("INGRESS{ fwd to lo; }", "forwards"),
                 ("EGRESS{ ip daddr 192.0.2.2 drop; }", "drops at a device's egress"),
                 ("EGRESS{ policy drop; }", "its policy drops"),
                 ("EGRESS{ ip dscp set ef; }", "changes packets"),
                 ("EGRESS{ policy drop; udp dport 53 drop; udp sport 1194 accept; }", None)],
          nft(host, "netdev"))


def test_bridge_rules(host):
    host.bridge("br0", "eth0")
    check(host, [(LIMIT, None)], nft(host, "bridge"))
    check(host, [(f"iifname eth0 udp dport 1194 {LIMIT}", "table bridge t"),
                 (f"OUT{{ oifname eth0 {LIMIT}; }}", "chain out_"),
                 (f"iifname eth1 {LIMIT}; ether type arp {LIMIT}", None),
                 ("ether saddr 02:00:00:00:00:01 drop", None),
                 (f"FORWARD{{ {LIMIT}; }}", None)], nft(host, "bridge"), devices="br0,eth0")
    check(host, [(f"iifname br0 {LIMIT}", "limit"), (f"OUT{{ oifname br0 {LIMIT}; }}", "limit"),
                 (f"OUT{{ oifname eth0 {LIMIT}; }}", None)], nft(host), devices="br0,eth0")

    def ebtables(row):
        host.nft("flush ruleset")
        host.run(f"ebtables-nft {row}")
    check(host, [("-A INPUT -p ip --ip-proto udp --ip-dport 1194 --limit 5/s -j ACCEPT", "limit"),
                 ("-A INPUT -p ip --ip-proto udp --ip-dport 53 --limit 5/s -j ACCEPT", None),
                 ("-A INPUT -p ip --log -j ACCEPT", "without a limit"),
                 ("-A OUTPUT -j mark --mark-set 1", None)], ebtables, devices="br0,eth0")


XT_LIMIT = "-m limit --limit 5/s -j ACCEPT"

IPTABLES = [
    ("-A INPUT -p udp --dport 1194 -m quota --quota 200000 -j ACCEPT",
     r"table (ip6? )?filter, chain INPUT, (rule 1|handle \d+) has a quota$"),
    (f"-A INPUT -p tcp -j ACCEPT; -A INPUT {XT_LIMIT}", r"(rule 2|handle \d+) has a rate limit"),
    ("-A INPUT -m hashlimit --hashlimit-above 5/s --hashlimit-name h -j DROP", "rate limit"),
    ("-A INPUT -m hashlimit --hashlimit-above 5/s --hashlimit-name h -j LOG", "without a limit"),
    ("-A INPUT -m hashlimit --hashlimit-upto 5/s --hashlimit-name h -j LOG", None),
    ("-A INPUT -m connbytes --connbytes 9: --connbytes-dir both --connbytes-mode bytes -j DROP",
     "carried"),
    ("-A INPUT -m connlimit --connlimit-above 2 -j REJECT", "connections"),
    ("-A INPUT -m recent --set", "recent"),
    ("-A OUTPUT -m statistic --mode nth --every 2 --packet 0 -j DROP", "in turn"),
    ("-A OUTPUT -m length --length 100: -j DROP", "length"),
    ("-A INPUT -m string --algo bm --string x -j DROP", "contents"),
    ("-A INPUT -m dscp --dscp 1 -j DROP", "TOS"),
    ("-A INPUT -m cpu --cpu 0 -j DROP", '"cpu", which is not understood'),
    ("-A INPUT -j NFQUEUE", "queues"),
    ("-A INPUT -j LOG", "without a limit"),
    ("-A INPUT -p udp", "counts"),
    ("-A INPUT -j SET --add-set banned src", "updates a set"),
    ("-A INPUT -m set --match-set banned src --packets-gt 9 -j DROP", "counters"),
    ("*mangle; -A PREROUTING -p udp -j TPROXY --on-port 9", "table.* mangle.*proxy"),
    ("*mangle; -A POSTROUTING -j TEE --gateway PEER", "copies"),
    (f"-A INPUT -s PEER -i eth+ -p udp -m multiport --dports 53,1190:1194 {XT_LIMIT}", "limit"),
    (f"-A OUTPUT -d PEER ! -o lo -p udp -m multiport --ports 1194 {XT_LIMIT}", "limit"),
    (f"-A INPUT ! -p tcp -m iprange --src-range PEER-PEER {XT_LIMIT}", "limit"),
    (f"-N a; -N b; -A INPUT -j a; -A a -g b; -A b {XT_LIMIT}", "chain b,"),
    (f"-N a; -A INPUT -j a; -A INPUT {XT_LIMIT}", "chain INPUT"),
    (f"-A INPUT -m conntrack ! --ctstate NEW {XT_LIMIT}", "limit"),
    (f"-A INPUT -m conntrack --ctstate DNAT -j ACCEPT; -A INPUT {XT_LIMIT}", "limit"),
    (f"-A INPUT -m state --state ESTABLISHED -j ACCEPT; -A INPUT {XT_LIMIT};"
     "*raw; -A PREROUTING -p udp -j CT --notrack", "limit"),
    (f"-A INPUT -m state --state ESTABLISHED -j ACCEPT; -A INPUT {XT_LIMIT}", None),
    (f"-A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT; -A INPUT {XT_LIMIT}", None),
    (f"-A INPUT -p udp -m conntrack --ctstate NEW,INVALID {XT_LIMIT}", None),
    (f"-A INPUT -p udp ! --dport 1194 {XT_LIMIT}; -A INPUT -p tcp {XT_LIMIT}", None),
    (f"-A INPUT -p udp -m multiport --dports 53,1195:40000 {XT_LIMIT}", None),
    (f"-A INPUT ! -s PEER {XT_LIMIT}; -A INPUT -i eth {XT_LIMIT}; -A FORWARD {XT_LIMIT}", None),
    (f"-A INPUT -m iprange ! --src-range PEER-PEER {XT_LIMIT}", None),
    (f"-A INPUT -m pkttype --pkt-type multicast {XT_LIMIT}", None),
    (f"-A INPUT -m addrtype --dst-type MULTICAST {XT_LIMIT}", None),
    (f"-N a; -A INPUT -g a; -A INPUT {XT_LIMIT}", None),
    ("-A INPUT -m limit --limit 3/min -m comment --comment x -j LOG", None),
    ("-P INPUT DROP; -A INPUT -m mark --mark 1 -j ACCEPT; -A INPUT -j LOG", None),
    ("-A INPUT -m set --match-set banned src -j REJECT", None),
    ("*mangle; -A OUTPUT -j MARK --set-mark 1; -A OUTPUT -j DSCP --set-dscp 1", None),
    ("*nat; -A POSTROUTING -j LOG; -A POSTROUTING -j MASQUERADE", None),
    # fail2ban, with a jail for the VPN's own port
    ("-N f2b; -A INPUT -p udp -m multiport --dports 1194 -j f2b; -A f2b -s PEER -j REJECT;"
     "-A f2b -j RETURN", None),
    # An OpenVPN installer, and Docker
    ("-A INPUT -i eth0 -p udp --dport 1194 -j ACCEPT; -A INPUT -i tun0 -j ACCEPT; -P FORWARD DROP;"
     "-N DOCKER-USER; -A FORWARD -j DOCKER-USER; -A DOCKER-USER -j RETURN;"
     "-A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT;"
     "*raw; -A PREROUTING -d PEER ! -i docker0 -j DROP;"
     "*nat; -N DOCKER; -A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER;"
     "-A POSTROUTING ! -o docker0 -j MASQUERADE", None),
    # Docker's encrypted overlay networks
    ("-A INPUT -p udp --dport 4789 -m policy --dir in --pol ipsec -m u32 --u32 0>>22&0x3C@12=0"
     " -j ACCEPT; -A INPUT -p udp --dport 4789 -m u32 --u32 0>>22&0x3C@12=0 -j DROP;"
     "*mangle; -A OUTPUT -p udp --dport 4789 -m u32 --u32 0>>22&0x3C@12=0 -j MARK --set-mark 1",
     None),
]


def iptables(host, tool, peer="192.0.2.2"):
    """A row is lines for iptables-restore, between semicolons. It starts in the filter table."""
    def set_up(row):
        tables = dict.fromkeys(["raw", "mangle", "nat", "filter"], "")
        for part in f"filter; :INPUT ACCEPT; {row}".replace("PEER", peer).split("*"):
            name, *lines = part.split(";")
            tables[name] = "".join(line.strip() + "\n" for line in lines)
        host.run(f"{tool}-restore",
                 input="".join(f"*{name}\n{lines}COMMIT\n" for name, lines in tables.items()))
    return set_up


@pytest.mark.parametrize("tool", ["iptables-nft", "iptables-legacy", "ip6tables-nft",
                                  "ip6tables-legacy"])
def test_iptables(host, tool):
    ipv6 = "6" in tool
    host.run(f"ipset create banned hash:ip counters family {'inet6' if ipv6 else 'inet'}")
    check(host, IPTABLES, iptables(host, tool, "2001:db8::2" if ipv6 else "192.0.2.2"), ipv6=ipv6)
    check(host, [(f"-A INPUT {XT_LIMIT}", None)], iptables(host, tool), ipv6=not ipv6)


def test_passtos(host):
    check(host, [("OUT{ ip dscp set ef; }", "passtos"), ("OUT{ ip dscp ef drop; }", "differs"),
                 ("ip dscp set ef", None)], nft(host), passtos=True)
    host.nft("flush ruleset")
    check(host, [("*mangle; -A OUTPUT -j TOS --set-tos 4", "passtos"),
                 ("-A OUTPUT -m tos --tos 4 -j DROP", "TOS"), ("", None)],
          iptables(host, "iptables-legacy"), passtos=True)
    with Inspector(host) as inspector:
        assert inspector.ask(passtos=True) is None
        host.ip("rule add tos 0x10 table 7 priority 70")
        assert inspector.ask(passtos=True) == "ip rule 70 depends on the TOS, and passtos is on"
        assert inspector.ask() is None
        assert inspector.ask(passtos=True, ipv6=True) is None
        host.ip("rule delete priority 70", "route add 192.0.2.0/25 tos 0x10 dev lo")
        assert "route to 192.0.2.0/25" in inspector.ask(passtos=True)
        assert inspector.ask() is None


def test_qdiscs_and_filters(host):
    def tc(row):
        host.run("tc -force -batch -", input="qdisc del dev eth0 root\nqdisc del dev eth0 clsact\n"
                 "qdisc del dev eth0 ingress\n", check=False)
        host.run("tc -batch -", input=row.replace(";", "\n") + "\n")

    mirror = "action mirred egress mirror dev lo"
    clsact = "qdisc add dev eth0 clsact; filter add dev eth0"
    check(host, [
        ("qdisc add dev eth0 root handle 1: tbf rate 5mbit burst 9k limit 9k",
         "^eth0 has qdisc tbf 1:"),
        ("qdisc add dev eth0 root htb", "qdisc htb"),
        ("qdisc add dev eth0 root pfifo", None),
        ("qdisc add dev eth0 root pfifo limit 0", "qdisc pfifo"),
        ("qdisc add dev eth0 root pfifo_fast", None),
        ("qdisc add dev eth0 clsact; qdisc add dev lo root htb", None),
        (f"{clsact} ingress pref 7 u32 match u32 0 0 {mirror}",
         "^eth0 has tc filter u32, pref 7, on its ingress$"),
        (f"{clsact} egress protocol ip u32 match ip sport 1194 0xffff {mirror}", "its egress"),
        (f"{clsact} egress protocol ip u32 match ip dport 1194 0xffff {mirror}", None),
        (f"{clsact} ingress protocol ip u32 match ip protocol 6 0xff {mirror}", None),
        (f"{clsact} ingress protocol ipv6 u32 match u32 0 0 {mirror}", None),
        (f"{clsact} ingress bpf bytecode '1,6 0 0 0,'", "filter bpf"),
        ("qdisc add dev eth0 ingress; filter add dev eth0 parent ffff: protocol ip u32"
         f" match ip src 192.0.2.0/24 {mirror}", "its ingress"),
    ], tc)


def test_ipsec_policies(host):
    esp = "tmpl proto esp mode transport"
    check(host, [
        (f"src 192.0.2.2 dst 192.0.2.1 dir in {esp}", r"^IPsec policy \d+ \(dir in\)"),
        (f"dst 192.0.2.0/24 proto udp sport 1194 dir out {esp}", "dir out"),
        (f"dst 192.0.2.0/24 proto udp dport 1194 dir out {esp}", None),
        (f"dst 192.0.2.0/24 proto tcp dir out {esp}; dst 10.0.0.0/8 dir out {esp}", None),
        (f"dst 192.0.2.0/24 dir fwd {esp}; dst 192.0.2.0/24 dir out if_id 7 {esp}", None),
        (f"dst ::/0 dir out {esp}", None),
        (f"dst 0.0.0.0/0 dir out priority 9 {esp}; dst 192.0.2.2 dir out priority 1", None),
        (f"dst 0.0.0.0/0 dir out priority 9 {esp}; dst 192.0.2.2 dir out priority 1 mark 1", "out"),
        (f"dst 0.0.0.0/0 dir out priority 1 {esp}; dst 192.0.2.2 dir out priority 9", "out"),
    ], lambda row: host.ip("xfrm policy flush", *(f"xfrm policy add {p}" for p in row.split(";"))))


@pytest.mark.parametrize("add, remove, announced", [
    (f"nft add table ip t {{ chain c {{ type filter hook input priority 0; {LIMIT}; }}; }}",
     "nft flush ruleset", True),
    ("tc qdisc add dev eth0 root htb", "tc qdisc del dev eth0 root", True),
    ("ip xfrm policy add dst 192.0.2.2 dir out tmpl proto esp", "ip xfrm policy flush", True),
    (f"iptables-legacy -A INPUT {XT_LIMIT}", "iptables-legacy -F", False),
], ids=["nftables", "tc", "xfrm", "legacy"])
def test_changes_are_noticed(host, add, remove, announced):
    with Inspector(host) as inspector:
        assert inspector.ask() is None
        for command, obstructs in ((add, True), (remove, False)):
            version, announcements = inspector.version, inspector.announcements
            host.run(command)
            if not announced:
                wait_for(lambda: bool(inspector.ask()) == obstructs, "the change to be seen")
            assert bool(inspector.ask()) == obstructs
            assert inspector.version != version
            assert (inspector.announcements > announcements) == announced


def test_traffic_and_other_routes_change_nothing(host):
    host.run(f"iptables-legacy -A OUTPUT -p icmp {XT_LIMIT}")
    host.nft("table ip t { chain c { type filter hook output priority 0; counter accept; }; }")
    with Inspector(host) as inspector:
        assert inspector.ask(passtos=True, times=2) is None
        version = inspector.version
        host.run("ping -c 1 192.0.2.2")
        host.ip("route add 10.9.0.0/24 dev eth0")
        time.sleep(0.5)  # the legacy tables are read again after 0.4 s
        assert inspector.ask(passtos=True) is None
        assert inspector.version == version


def test_a_table_goes_with_its_owner(host):
    with host.entered():
        owner = subprocess.Popen(["nft", "-i"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    with Inspector(host) as inspector:
        with owner:
            owner.stdin.write(b"table ip t { flags owner; chain c {"
                              b" type filter hook input priority 0; log; }; }\n")
            owner.stdin.flush()
            wait_for(inspector.ask, "the table")
        wait_for(lambda: inspector.ask() is None, "the table to go")


def test_looking_creates_no_table(host):
    host.run("iptables-legacy -t mangle -L")
    with Inspector(host) as inspector:
        assert inspector.ask() is None and inspector.ask(ipv6=True) is None
    assert host.run("cat /proc/self/net/ip_tables_names /proc/self/net/ip6_tables_names").stdout \
        == "mangle\n"


def test_names_are_printable(host):
    host.run("iptables-legacy", "-N", "a\x1b[2Jé")
    host.run("iptables-legacy", "-A", "a\x1b[2Jé", "-j", "LOG")
    host.run("iptables-legacy", "-A", "INPUT", "-j", "a\x1b[2Jé")
    with Inspector(host) as inspector:
        assert "chain a_[2J__, rule 1 logs" in inspector.ask()


def test_unreadable_rules_are_an_obstacle(host):
    with Inspector(host, "setpriv", "--bounding-set=-net_admin") as inspector:
        assert "cannot be read" in inspector.ask()


def address(number):
    return f"10.{number >> 8}.{number & 255}.1"


def test_peers_get_their_own_answers(host):
    nft(host)(f"ip saddr {address(1)} accept; ip saddr {address(2)} log; udp sport 7 accept;"
              f"ip saddr 10.0.0.0/16 {LIMIT}; iifname lo counter")
    with Inspector(host) as inspector:
        for _ in range(2):
            assert inspector.ask(peer=f"{address(1)} 1") is None
            assert "logs" in inspector.ask(peer=f"{address(2)} 1")
            assert inspector.ask(peer=f"{address(3)} 7") is None
            assert "rate limit" in inspector.ask(peer=f"{address(3)} 1")
            assert inspector.ask() is None
            assert "counts" in inspector.ask(devices="lo")


@pytest.mark.parametrize("tool", ["iptables-nft", "iptables-legacy"])
def test_a_long_list_of_bans(host, tool):
    def settled(**flow):
        wait_for(lambda: "being read" not in (inspector.ask(**flow) or ""), "the rules to be read")
        return inspector.ask(**flow)

    bans = "".join(f"-A INPUT -s {address(i)} -j DROP;" for i in range(10000))
    iptables(host, tool)(f"{bans} -A INPUT -s 192.0.2.9 {XT_LIMIT}")
    with Inspector(host) as inspector:
        if tool == "iptables-nft":  # it answers without waiting for them
            assert inspector.ask() == "the rules of nftables are still being read"
        assert settled(times=10000) is None
        assert settled(peer="192.0.2.9 1").endswith("has a rate limit")
        host.run(f"{tool} -I INPUT -j LOG")
        wait_for(lambda: "logs" in (inspector.ask() or ""), "the new rule to be seen")
        host.run(f"{tool} -F")
        wait_for(lambda: inspector.ask() is None, "the rules to go")


def test_one_entry_of_a_large_set_has_a_limit(host):
    def settles_on(reason):
        wait_for(lambda: (inspector.ask() or "none").endswith(reason), f"the reason {reason}")

    bans = ", ".join(address(i) for i in range(10000))
    nft(host)(f"set s {{ type ipv4_addr; flags dynamic; elements = {{ {bans} }} }};"
              "IN{ ip saddr @s drop; }")
    with Inspector(host) as inspector:
        settles_on("none")
        for entry in ("1.0.0.1", "192.0.2.2"):  # the kernel lists them in an order of its own
            host.nft("add element inet t s { 172.16.0.1 }")
            assert inspector.ask() is None
            host.nft(f"add element inet t s {{ {entry} limit rate over 9/second }}")
            settles_on("uses a set with limits or quotas")
            host.nft(f"delete element inet t s {{ {entry} }}")
            settles_on("none")


@pytest.mark.guest
def test_a_chain_follows_its_renamed_device(lab):
    """In the guest, because on newer kernels the chain stays with the name."""
    guest = Guest(lab, lab.host("outside"), iommu=False, modules=["nf_tables"])
    lab.write("rules", "table netdev t { chain c {"
                       " type filter hook ingress device eth0 priority 0; counter; }; }\n")
    question = "echo 192.0.2.1 1194 192.0.2.2 40000 new new 0 1"
    before, after = guest.run(f"""nft -f rules && (
        {question.replace("new", "lo")}; until [ -s /run/answers ]; do sleep 0.1; done
        ip link set eth0 name new; {question}) | {program("ask-inspector")} >/run/answers
        cat /run/answers""").stdout.splitlines()
    assert before.endswith(" ") and "counts packets" in after


def test_too_many_rules_to_try_for_each_peer(host):
    iptables(host, "iptables-legacy")(
        ";".join(f"-A INPUT -s {address(i)} {XT_LIMIT}" for i in range(5000)))
    with Inspector(host) as inspector:
        assert inspector.ask(peer=f"{address(99)} 1").endswith("rule 100 has a rate limit")
        assert inspector.ask().endswith("rule 1 has a rate limit, among too many rules to try for "
                                        "each peer")


def assert_no_obstacle(host):
    with Inspector(host) as inspector:
        assert inspector.ask() is None
        assert inspector.ask(ipv6=True) is None


@pytest.mark.parametrize("backend", ["nft", "legacy"])
def test_ufw(lab, host, backend):
    prefix = with_firewalls(lab, host)

    def shell(commands):
        host.run(*prefix, "sh", "-ec", commands)
    shell("for tool in iptables ip6tables; do for part in '' -restore -save; do ln -sf"
          f" /usr/sbin/$tool-{backend}$part /etc/alternatives/$tool$part; done; done;"
          "ufw allow 1194/udp; ufw limit 22/tcp; ufw deny log from 192.0.2.9; ufw --force enable")
    assert "ufw-user-limit" in host.run(f"iptables-{backend}-save").stdout
    assert_no_obstacle(host)
    shell("ufw limit 1194/udp; ufw logging high")
    assert re.search("1194.*recent", host.run(f"iptables-{backend}-save").stdout)
    assert_no_obstacle(host)
    shell("ufw logging full")
    with Inspector(host) as inspector:
        assert "logs without a limit" in inspector.ask()


def test_firewalld(lab, host):
    prefix = with_firewalls(lab, host)
    start_firewalld(lab, host, prefix)
    assert_no_obstacle(host)
    for change in ("set-log-denied=all", "add-service=openvpn", "add-masquerade", "add-rich-rule="
                   "rule service name=ssh log limit value=1/m accept limit value=5/m"):
        host.run(*prefix, "firewall-cmd", f"--{change}")
    assert "limit rate 5/minute" in host.run("nft list ruleset").stdout
    assert_no_obstacle(host)


def bpf(command, attributes):
    result = ctypes.CDLL(None, use_errno=True).syscall(
        321, command, ctypes.create_string_buffer(attributes, 128), 128)
    if result < 0:
        raise OSError(ctypes.get_errno(), "bpf")
    return result


def attach(target, attach_type):
    """Links a tc program that returns 1, until the file that is returned is closed."""
    code = ctypes.create_string_buffer(struct.pack("<BBhiBBhi", 0xb7, 0, 0, 1, 0x95, 0, 0, 0))
    licence = ctypes.create_string_buffer(b"BSD")
    loaded = bpf(5, struct.pack("<IIQQ", 3, 2, ctypes.addressof(code), ctypes.addressof(licence)))
    with open(loaded):
        return open(bpf(28, struct.pack("<III", loaded, target, attach_type)))


@pytest.mark.parametrize("way, attach_type", [("ingress", 46), ("egress", 47)])
def test_tcx_programs(host, way, attach_type):
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 6):
        pytest.skip("tcx came with Linux 6.6")
    index = host.ip_json("link show eth0")[0]["ifindex"]
    with Inspector(host) as inspector:
        assert inspector.ask() is None
        with host.entered(), attach(index, attach_type):
            assert re.match(rf"eth0 has tcx program \d+ on its {way}",
                            wait_for(inspector.ask, "the program to be seen"))
        wait_for(lambda: inspector.ask() is None, "the program to go")
