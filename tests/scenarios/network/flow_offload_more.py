"""More of `flow-offload` than CI has time for."""

import ctypes
import os
import re
import signal
import socket
import struct
import subprocess
import time

import pytest
from test_flow_offload import check_stopping, compare_replays, installers_server
from test_inspector import bpf

from harness import PENSTOCK, STOCK, iperf, link, wait_for
from harness.cable import access_port
from harness.daemon import merge_config
from harness.firewalls import start_firewalld, with_firewalls
from harness.guest import GUEST_PATIENCE, Guest
from harness.lab import SERVER_DEFAULTS
from harness.offload import (FAR, FAR6, MASQUERADE, TUNNEL, Gateway, Talk, gateway, streaming,
                             talking)

HOSTS = {"af_xdp": {}, "dpdk": {"dpdk": True},
         "three workers": {"config": "dataplane-cores 0,0,0", "queues": 3}}
on_each_host = pytest.mark.parametrize("options", HOSTS.values(), ids=HOSTS)


def forward_rule(text, hook="forward"):
    return f"table inet t {{ chain c {{ type filter hook {hook} priority 0; {text}; }}; }}"


def tcp_counter(host, name):
    return int(host.run(f"nstat -asz {name}").stdout.split()[-2])


@on_each_host
def test_random_traffic(lab, options):
    compare_replays(lab, 10 + list(HOSTS.values()).index(options), 12_000, **options)


def test_connections_stop_on_a_dpdk_port(lab):
    check_stopping(lab, dpdk=True)


@pytest.mark.parametrize("tables", ["iptables-nft", "iptables-legacy"])
def test_an_installers_server_carries_downloads_at_full_speed(lab, tables):
    site = installers_server(lab, tables=tables)
    iperf(site.client.host, site.internet, FAR, 3, "-R")
    merged, slow, fast = site.tun_packets(), site.host_packets(), sum(site.carried())
    print(f"{fast} packets were carried, and {slow} took the TUN")
    assert max(merged, slow) < fast / 20


def test_a_fast_upload_takes_the_kernel_in_copy_mode_until_it_is_calm(lab):
    site = gateway(lab, client_kind=PENSTOCK)
    near, far = site.client.host, site.internet
    with near.socket() as caller, far.socket() as listener:
        listener.bind((FAR, 5000))
        listener.listen()
        caller.connect((FAR, 5000))
        with listener.accept()[0] as end:
            sink = subprocess.Popen(["cat"], stdin=end, stdout=subprocess.DEVNULL)

        def carried_share(size, pause):
            slow, fast, until = site.host_packets(), site.carried()[0], time.monotonic() + 0.5
            while time.monotonic() < until:
                caller.sendall(bytes(size))
                time.sleep(pause)
            slow, fast = site.host_packets() - slow, site.carried()[0] - fast
            return fast / (slow + fast)

        wait_for(lambda: carried_share(1200, 0.002) > 0.9, "a calm upload to be carried")
        wait_for(lambda: carried_share(1 << 20, 0) < 0.1, "bulk to take the kernel")
        wait_for(lambda: carried_share(1200, 0.002) > 0.9, "it to be carried again")
    assert sink.wait(10) == 0


@on_each_host
def test_tcp_notices_no_move(lab, options):
    """Paced, so that no queue overflows, and over TCP, whose packets no lease takes out of turn."""
    site = gateway(lab, client_kind=PENSTOCK, client="proto tcp",
                   **options | {"config": options.get("config", "") + "\nproto tcp"})
    near, far = site.client.host, site.internet
    with streaming(near, far, up=1_500_000, down=1_500_000):
        for seconds in (2, 0, 0):  # the first has samples in it
            site.wait_carried()
            time.sleep(seconds)
            site.server.host.nft(forward_rule("counter"))
            wait_for(lambda: not site.flows()["flows"], "the flow to go back")
            site.server.host.nft("delete table inet t")
    assert [tcp_counter(host, "TcpExtTCPOFOQueue") for host in (near, far)] == [0, 0]


@on_each_host
def test_a_crash_or_an_upgrade_breaks_no_connection(lab, options):
    """The firewall would let no connection start again in its middle."""
    site = gateway(lab, **options, rules=MASQUERADE + forward_rule(
        "ct state established accept; tcp flags syn accept; drop"))
    with streaming(site.client.host, site.internet, FAR6, up=500_000, down=500_000):
        site.wait_carried()
        site.server.kill_child("dataplane")
        site.server.wait_log("Replacing penstock-dataplane")
        site.wait_carried()
        assert "Upgraded" in site.server.ctl("upgrade").stdout
        site.wait_carried()
    assert len([name for name in site.server.host.devices() if name.startswith("penstock")]) == 1


def test_a_stalled_supervisor_ends_every_grant(lab):
    site = gateway(lab)
    talk = Talk(site.client.host, site.internet)
    with talking(talk):
        site.wait_carried()
        site.server.signal(signal.SIGSTOP)
        time.sleep(2)
        before, sent = site.tun_packets(), sum(talk.sent)
        wait_for(lambda: sum(talk.sent) > sent + 100, "traffic")
        assert site.tun_packets() - before > 90
        site.server.signal(signal.SIGCONT)
        site.wait_carried()
    talk.assert_whole()


def test_a_busy_flow_keeps_its_entry_and_an_idle_one_its_timeout(lab):
    site = gateway(lab)
    host, near, far = site.server.host, site.client.host, site.internet
    for name in ("udp_timeout", "udp_timeout_stream"):
        host.sysctl(f"net.netfilter.nf_conntrack_{name}", 6)

    def entry(protocol):
        return host.run(f"conntrack -L -p {protocol} -d {FAR} -o id").stdout

    talk = Talk(near, far)
    with far.socket() as listener, near.socket() as idle, talking(talk):
        listener.bind((FAR, 0))
        listener.listen()
        idle.connect(listener.getsockname())
        with listener.accept()[0] as other:
            for _ in range(400):
                other.sendall(bytes(1000))
                idle.recv(1000, socket.MSG_WAITALL)
                time.sleep(0.01)
            first = re.findall(r"id=\d+", entry("udp"))
            assert site.flows()["flows"] == 2
            wait_for(lambda: site.flows()["flows"] == 1, "the idle flow to be forgotten", 90)
            assert int(entry("tcp").split()[2]) > 400_000
            other.sendall(b"still there")
            assert idle.recv(100) == b"still there"
        assert re.findall(r"id=\d+", entry("udp")) == first != []
    talk.assert_whole()


def test_a_flow_is_its_owners_alone(lab):
    site = gateway(lab, config="duplicate-cn\nkeepalive 1 60")
    near, far = site.client.host, site.internet
    thief = lab.host("thief")
    link(thief, "198.51.101.2/24", far, "198.51.101.254/24", b_name="eth2")
    thief.ip("route add default via 198.51.101.254")
    lab.client(STOCK, thief, identity="client2")
    thief.ip("address add 10.8.0.2/32 dev tun0")
    talk = Talk(near, far, FAR, 7000, ("10.8.0.2", 5000))
    with talking(talk), thief.socket(kind=socket.SOCK_DGRAM) as forger:
        site.wait_carried()
        forger.bind(("10.8.0.2", 5000))
        for _ in range(20):
            forger.sendto(bytes(12), (FAR, 7000))
        wait_for(lambda: site.server.drops("bad_source") == 20, "the forgeries to be dropped")
    talk.assert_whole()

    # The address's next owner meets the firewall with its very first packet.
    talk = Talk(near, far, FAR, 7000, ("10.8.0.2", 5000))
    with talking(talk):
        site.wait_carried()
        site.server.host.run("iptables-legacy -A FORWARD -p udp -j DROP")
        site.server.ctl("kick", "client1")
        site.client.stop()
        wait_for(lambda: not site.flows()["flows"], "the flow to go with its owner")
    assert lab.client(STOCK, near).address() == "10.8.0.2"
    heir = Talk(near, far, FAR, 7000, ("10.8.0.2", 5000))
    with talking(heir):
        wait_for(lambda: heir.sent[0] > 100, "traffic")
    assert heir.numbers == [[], []]


def test_a_sites_gateway_at_both_ends(lab):
    """The client routes its LAN with no conntrack at all, and the server masquerades it."""
    lab.write("ccd/client1", "iroute 10.7.0.0 255.255.255.0\n")
    site = gateway(lab, config="client-config-dir ccd\nroute 10.7.0.0 255.255.255.0",
                   client_kind=PENSTOCK, client="flow-offload eth1")
    office, router = lab.host("office"), site.client.host
    link(router, "10.7.0.1/24", office, "10.7.0.2/24", a_name="eth1")
    office.ip("route add default via 10.7.0.1")
    router.forward()
    talk = Talk(office, site.internet)
    with talking(talk):
        site.wait_carried()
        Gateway(site.client, site.client, office, "eth1").wait_carried()
    talk.assert_whole()
    with streaming(office, site.internet, up=1_000_000, down=1_000_000):
        site.wait_carried()
        Gateway(site.client, site.client, office, "eth1").wait_carried()


def test_ipv6_is_routed_by_a_host_that_tracks_only_ipv4(lab):
    site = gateway(lab, rules="")
    host = site.server.host
    host.run("iptables -t nat -A POSTROUTING -s 10.8.0.0/24 -j MASQUERADE")
    talks = [Talk(site.client.host, site.internet, address) for address in (FAR, FAR6)]
    with talking(*talks):
        site.wait_carried()
        assert site.flows()["flows"] == 2 and not host.run("conntrack -L -f ipv6").stdout


def test_a_flow_follows_its_route_to_each_named_interface(lab):
    site = gateway(lab, rules="", config="flow-offload eth1")
    host, far = site.server.host, site.internet
    for number in (1, 2):
        link(host, f"172.16.{number}.1/24", far, f"172.16.{number}.2/24", a_name=f"eth{number}",
             b_name=f"up{number}", offloads=False)

    def flows():
        return {one["interface"]: one["flows"] for one in site.server.status()["flow_offload"]}

    with talking(Talk(site.client.host, far)):
        site.wait_carried()
        for number, expected in ((1, {"eth0": 0, "eth1": 1}), (2, {"eth0": 0, "eth1": 0})):
            host.ip(f"route replace {FAR} via 172.16.{number}.2")
            far.ip(f"route replace 10.0.0.0/8 via 172.16.{number}.1")
            wait_for(lambda: flows() == expected, f"the flow to leave by eth{number}")
            if number == 1:
                site.wait_carried()


def test_a_greedy_client_takes_only_its_share(lab):
    """It opens 6,000 busy flows within a second or so. The unit test has the share of the room."""
    site = gateway(lab, rules="", client_kind=PENSTOCK, config="duplicate-cn")
    near, far, other = site.client.host, site.internet, lab.host("other")
    link(other, "198.51.101.2/24", far, "198.51.101.254/24", b_name="eth2")
    other.ip("route add default via 198.51.101.254")
    lab.client(STOCK, other, identity="client2")
    far.nft("table ip t { counter seen {}; chain c { type filter hook input priority 0;"
            " udp dport 10000-15999 counter name seen drop; }; }")

    def arrived():
        return int(re.search(r"packets (\d+)", far.run("nft list counter t seen").stdout)[1])

    with near.socket(kind=socket.SOCK_DGRAM) as greedy:
        near.ip("link set tun0 txqueuelen 30000")
        greedy.setsockopt(socket.IPPROTO_UDP, 103, 8)  # UDP_SEGMENT: eight packets a call
        time.sleep(1 - time.monotonic() % 1)  # the allowance is for each second of this clock
        began = time.monotonic()
        for port in range(10000, 16000):
            greedy.sendto(bytes(64), (FAR, port))
            if port % 20 == 0:
                time.sleep(0.001)
        wait_for(lambda: arrived() == 48_000, "every packet, carried or not")
    held, seconds = site.flows()["flows"], int(time.monotonic()) - int(began) + 1
    assert 500 < held <= 2000 * min(seconds, 2)
    with talking(Talk(other, far)):
        site.wait_carried()


def test_shaper_and_capture_include_it(lab):
    site = gateway(lab, config="shaper 200000")
    talk = Talk(site.client.host, site.internet)
    with talking(talk):
        site.wait_carried()
        site.server.ctl("capture", "--inner", "--count", "50", "--write", "inner.pcapng")
    assert (lab.directory / "inner.pcapng").read_bytes().count(socket.inet_aton(FAR)) > 40
    began, before = time.monotonic(), site.carried()[1]
    counted = site.server.status()["clients"][0]["sent"]["bytes"]
    with streaming(site.client.host, site.internet, down=400_000) as arrived:
        wait_for(lambda: arrived[1] > 600_000, "the download")
        assert time.monotonic() - began > 2.5 and site.carried()[1] > before + 300
    assert site.server.status()["clients"][0]["sent"]["bytes"] > counted + arrived[1]


STAYS = [
    (forward_rule("limit rate 100000/second accept; drop"), "has a rate limit"),
    (forward_rule("ip ttl set 64", "postrouting"), "rewrites packets"),
    (forward_rule("ip dscp set 0", "prerouting"), "rewrites packets"),
    (forward_rule('ip saddr 192.0.2.1 udp dport 7000 quota over 1000 mbytes drop', "postrouting")
     .replace("priority 0", "priority 200"), "has a quota"),
    (forward_rule('iifname "eth0" oifname "tun0" meta length > 1400 drop'), "length"),
    (forward_rule("ip daddr 10.8.0.2 counter"), "counts packets"),
    (forward_rule("meta priority 0:6 drop"), "priority"),
    (forward_rule("log"), "logs without a limit"),
    ("iptables-legacy -t mangle -A FORWARD -j TTL --ttl-inc 1", "rewrites packets"),
    ("iptables-legacy -A FORWARD -m quota --quota 999999999", "has a quota"),
    ("iptables -A FORWARD -m recent --set", "recent"),
    ("tc qdisc replace dev eth0 root tbf rate 1gbit burst 1m limit 1m", "eth0 has qdisc tbf"),
    ("ip rule add tos 0x10 lookup main", "depends on the TOS"),
    (f"ip xfrm policy add dst {FAR} dir fwd tmpl proto esp level use",
     "IPsec policy"),
]
GOES = [
    forward_rule("ct state established accept; limit rate 10/second accept"),
    forward_rule("ip daddr 10.8.0.3 quota over 1 mbytes drop"),
    forward_rule("tcp flags syn limit rate 100/second accept; tcp flags syn drop"),
    forward_rule("meta l4proto udp counter", "input"),
    "iptables-legacy -t mangle -A FORWARD -p tcp --tcp-flags SYN,RST SYN -j TCPMSS --set-mss 1200",
    "iptables -t mangle -A FORWARD -p tcp --syn -j TCPMSS --clamp-mss-to-pmtu",
    "iptables-legacy -A FORWARD -p tcp --tcp-flags ALL NONE -j DROP",
    "iptables -t mangle -A PREROUTING -i tun0 -j MARK --set-mark 7",
]


def apply(host, change):
    host.nft(change) if change.startswith("table") else host.run(change)


def undo(host):
    host.run("sh", "-c", "nft delete table inet t; ip xfrm policy flush; ip rule delete tos 0x10;"
             "tc qdisc delete dev eth0 root; for tool in iptables iptables-legacy; do $tool -F;"
             " $tool -t mangle -F; done", check=False)


def wait_reason(site, reason):
    wait_for(lambda: reason in site.flows()["reason"] and not site.flows()["flows"], reason, 10)


def test_what_stays_with_the_kernel(lab):
    site = gateway(lab)
    with talking(Talk(site.client.host, site.internet, FAR, 7000)):
        for change, reason in STAYS:
            site.wait_carried()
            apply(site.server.host, change)
            wait_reason(site, reason)
            undo(site.server.host)


def test_a_quota_at_the_end_of_a_long_forward_chain_is_never_passed_by(lab):
    bans = "".join(f"ip daddr 172.16.{n // 250}.{n % 250} tcp dport 25 drop\n" for n in range(5000))
    site = gateway(lab, rules=MASQUERADE + forward_rule(f"{bans}quota over 1000 mbytes drop"))
    with talking(Talk(site.client.host, site.internet)):
        wait_reason(site, "has a quota")
    assert site.carried() == (0, 0)


def test_a_program_on_the_forward_hook_keeps_flows_but_not_peers_with_the_kernel(lab):
    site = gateway(lab)
    code = ctypes.create_string_buffer(struct.pack("<BBhiBBhi", 0xb7, 0, 0, 1, 0x95, 0, 0, 0))
    licence = ctypes.create_string_buffer(b"BSD")
    loaded = bpf(5, struct.pack("<IIQQ44xI", 32, 2, ctypes.addressof(code),
                                ctypes.addressof(licence), 45))
    with open(loaded), talking(Talk(site.client.host, site.internet)):
        site.wait_carried()
        with site.server.host.entered():
            linked = bpf(28, struct.pack("<IIIIIIi", loaded, 0, 45, 0, 2, 2, 7))
        with open(linked):
            wait_reason(site, "netfilter hook")
            assert site.server.ctl("status").stdout.count("netfilter hook") == 1
        site.wait_carried()


def link_xdp(host, device):
    """A program that passes everything, in generic mode, until the file is closed."""
    code = ctypes.create_string_buffer(struct.pack("<BBhiBBhi", 0xb7, 0, 0, 2, 0x95, 0, 0, 0))
    licence = ctypes.create_string_buffer(b"BSD")
    index = host.ip_json(f"link show {device}")[0]["ifindex"]
    loaded = bpf(5, struct.pack("<IIQQ", 6, 2, ctypes.addressof(code), ctypes.addressof(licence)))
    with open(loaded), host.entered():
        return open(bpf(28, struct.pack("<IIII", loaded, index, 37, 2)))


def test_an_xdp_program_on_a_dpdk_ports_device_keeps_flows_with_the_kernel(lab):
    site = gateway(lab, dpdk=True)
    with talking(Talk(site.client.host, site.internet)):
        site.wait_carried()
        with link_xdp(site.server.host, "wan0"):
            wait_reason(site, "wan0 has an XDP program")
        site.wait_carried()


def test_a_routing_rule_by_flow_label_keeps_ipv6_flows_with_the_kernel(lab):
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 14):
        pytest.skip("such rules came with Linux 6.14")
    site = gateway(lab)
    # `ip -6 rule add pref 77 flowlabel 1 prohibit`, which Debian 12's `ip` cannot say.
    rule = struct.pack("=B6xBIHHI", socket.AF_INET6, 8, 0, 8, 6, 77) + b"".join(
        struct.pack("=HH", 8, kind) + value.to_bytes(4, "big")
        for kind, value in ((26, 1), (27, 0xfffff)))
    with talking(Talk(site.client.host, site.internet, FAR6)):
        site.wait_carried()
        with site.server.host.socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
            kernel.send(struct.pack("=IHHII", 16 + len(rule), 32, 0x405, 1, 0) + rule)
            assert kernel.recv(1000)[16:20] == bytes(4)
        wait_reason(site, "ip rule 77 depends on the flow label")
    with talking(Talk(site.client.host, site.internet)):
        site.wait_carried()


def test_frames_behind_a_refused_sample_leave_buffers_for_others(lab):
    """They are jumbo frames, for which there are fewer buffers than may wait."""
    site = gateway(lab)
    for host in (site.internet, site.server.host):
        host.ip("link set eth0 mtu 3400")
    talk = Talk(site.client.host, site.internet, FAR, 7000)
    with talking(talk):
        site.wait_carried()
        site.server.host.nft(forward_rule("udp sport 7000 drop"))
        time.sleep(2)  # for the lease to end
        flood, given = talk.ends[1], site.server.packets()["mirror"]
        segment = socket.IPPROTO_UDP, 103, struct.pack("H", 3000)  # UDP_SEGMENT
        for _ in range(600):
            for _ in range(3):
                flood.sendmsg([bytes(20 * 3000)], [segment], 0, talk.targets[1])
            time.sleep(0.002)
        assert site.server.packets()["mirror"] > given + 5000
    time.sleep(1.5)  # for the warning
    assert not site.server.count("the packet pool is empty")


def check_carried(site):
    with streaming(site.client.host, site.internet, up=500_000, down=500_000):
        site.wait_carried()
        assert site.flows()["reason"] == ""


def test_what_is_carried(lab):
    site = gateway(lab)
    for change in GOES:
        apply(site.server.host, change)
        check_carried(site)
        undo(site.server.host)


@pytest.mark.parametrize("firewall", ["ufw", "firewalld"])
def test_is_carried_under(lab, firewall):
    site = gateway(lab, rules=MASQUERADE if firewall == "ufw" else "")
    host = site.server.host
    prefix = with_firewalls(lab, host)
    if firewall == "ufw":
        for words in ("allow 1194/udp", "route allow in on tun0 out on eth0", "--force enable"):
            host.run(*prefix, "ufw", *words.split())
    else:
        start_firewalld(lab, host, prefix)
        for words in ("--add-port=1194/udp", "--add-masquerade",
                      "--zone=trusted --add-interface=tun0"):
            host.run(*prefix, "firewall-cmd", *words.split())
    check_carried(site)


def test_a_connection_with_a_helper_stays_with_the_kernel(lab):
    site = gateway(lab, rules=MASQUERADE + """
        table inet t { ct helper sip { type "sip" protocol udp; }
            chain c { type filter hook prerouting priority 0
                udp dport 5060 ct helper set "sip"; }; }""")
    helped, plain = (Talk(site.client.host, site.internet, FAR, port) for port in (5060, 7000))
    with talking(helped, plain):
        wait_for(lambda: min(site.carried()) > 100, "the other to be carried")
        assert site.flows()["flows"] == 1 and len(helped.numbers[1]) > 50


def test_doctor_suggests_it(lab):
    site = gateway(lab, offload=False, client_kind=PENSTOCK)
    assert "flow-offload" not in site.server.ctl("doctor", "--seconds", "0.2").stdout
    # Rules that make each packet dear, so that a light load is enough to keep a core busy.
    site.server.host.nft(forward_rule("ip ttl 1 drop\n" * 10_000 + "accept"))
    lab.start(site.client.host, "ping", "-qnf", "-l", "100", "-w", "10", FAR)
    wait_for(lambda: "`flow-offload eth0`" in site.server.ctl("doctor").stdout, "the advice", 10)


def test_a_vlan_under_debians_kernel(lab):
    switch, far, near = lab.host("switch"), lab.host("internet"), lab.host("client")
    link(switch, "", far, "192.0.2.254/24", a_name="port0", offloads=False)
    link(near, "198.51.100.2/24", far, "198.51.100.254/24", b_name="eth1", offloads=False)
    near.ip("route add default via 198.51.100.254")
    far.ip(f"address add {FAR}/32 dev lo")
    far.forward()
    guest = Guest(lab, switch, iommu=False, modules=[
        "tun", "8021q", "nft_chain_nat", "nft_masq", "nf_conntrack_netlink", "sch_ingress",
        "cls_bpf"])
    lab.write("rules.nft", MASQUERADE)
    guest.run("""set -e; ethtool -K eth0 tx off; ip link set eth0 up
        ip link add link eth0 name top up type vlan id 7; ip address add 192.0.2.1/24 dev top
        ip route add default via 192.0.2.254; sysctl net.ipv4.ip_forward=1; nft -f rules.nft""")
    with access_port(switch, "tap0", "port0", 7):
        server = guest.daemon(PENSTOCK.path, merge_config(
            SERVER_DEFAULTS, f"{TUNNEL}\nflow-offload top")).wait_log()
        lab.client(STOCK, near, "tls-timeout 1", wait=False).wait_ready(timeout=GUEST_PATIENCE)
        with streaming(near, far, up=100_000, down=100_000):
            wait_for(lambda: min(server.status()["ways"]["flow"][way]["packets"]
                                 for way in ("sent", "received")) > 300, "packets to be carried")
            assert server.status()["flow_offload"] == [
                {"interface": "top", "flows": 1, "reason": ""}]
            guest.run("ip link set top type vlan egress-qos-map 3:5")  # which no packet here has
            wait_for(lambda: server.status()["flow_offload"] == [
                {"interface": "top", "flows": 0, "reason": "it puts priorities into its VLAN tags"}
            ], "the flow to go back")
