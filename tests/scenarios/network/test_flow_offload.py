"""`flow-offload`. flow_offload_more.py has the cases that CI leaves out."""

import time
from pathlib import Path

from harness import PENSTOCK, STOCK, wait_for
from harness.offload import FAR, FAR6, MASQUERADE, Gateway, Talk, gateway, streaming, talking
from harness.replayed import RULES, Replay

INSTALLER = Path(__file__).parent.parent / "data/configurations/installer"
INSTALLER_RULES = """
    -t nat -I POSTROUTING 1 -s NET -o eth0 -j MASQUERADE
    -I INPUT 1 -i tun0 -j ACCEPT
    -I FORWARD 1 -i eth0 -o tun0 -j ACCEPT
    -I FORWARD 1 -i tun0 -o eth0 -j ACCEPT
    -I INPUT 1 -i eth0 -p udp --dport 1194 -j ACCEPT
    -P FORWARD DROP
"""


def compare_replays(lab, seed, count, config="", **options):
    arrived = []
    for offload in (False, True):
        site = gateway(lab, rules=RULES, offload=offload, config=f"tun-mtu 1400\n{config}",
                       **options)
        replay = Replay(site)
        replay.open()
        replay.run(seed, count // 2)
        if offload:
            wait_for(lambda: site.flows()["flows"] >= 8, "grants")
        replay.run(seed + 1, count // 2)
        arrived.append(replay.close())
    for without, with_it in zip(*arrived):
        assert without.total() > count / 3
        assert not [packet.hex()[:160] for packet in (without - with_it) + (with_it - without)]
    assert min(site.carried()) > count / 8
    return site


def test_both_ends_receive_what_the_kernel_would_have_sent(lab):
    compare_replays(lab, seed=1, count=1200)


def installers_server(lab, config="", tables="iptables"):
    host, internet, client_host = lab.routed()
    internet.ip(f"address add {FAR}/32 dev lo", f"address add {FAR6}/128 dev lo")
    host.forward()
    for program, network in ((tables, "10.8.0.0/24"), (f"ip6{tables[2:]}", "fd42:42::/112")):
        for rule in INSTALLER_RULES.replace("NET", network).strip().splitlines():
            host.run(f"{program} {rule}")
    server = lab.daemon(PENSTOCK, host, (INSTALLER / "server.conf").read_text() +
                        f"flow-offload eth0\n{config}", wait=True)
    client = lab.daemon(STOCK, client_host, (INSTALLER / "client.conf").read_text(), wait=True)
    return Gateway(server, client, internet, "eth0")


def test_an_installers_server_carries_downloads(lab):
    site = installers_server(lab, "metrics 127.0.0.1 9176")
    server, host = site.server, site.server.host
    for address in (FAR, FAR6):
        slow, fast = site.host_packets() + site.tun_packets(), sum(site.carried())

        def is_nearly_all_carried():
            """Since the connection began. A busy machine takes longer to get there."""
            return site.host_packets() + site.tun_packets() - slow < \
                (sum(site.carried()) - fast) / 20

        with streaming(site.client.host, site.internet, address, down=2_000_000) as arrived:
            wait_for(lambda: arrived[1] > 1_000_000 and is_nearly_all_carried(), "95%")
    assert server.status()["clients"][0]["sent"]["bytes"] > 2_000_000
    wait_for(lambda: site.flows()["flows"] == 0, "closed connections to be forgotten")

    assert "\nflow " in server.ctl("status").stdout
    assert "\nflow " in server.ctl("top", "--count", "1", "--interval", "0.1").stdout
    with host.socket() as connection:
        connection.connect(("127.0.0.1", 9176))
        connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        page = connection.makefile().read()
    assert 'penstock_flows{interface="eth0"} 0' in page and 'way="flow"' in page


def check_stopping(lab, **options):
    site = gateway(lab, **options, rules=MASQUERADE + """
        table inet rules {
            set banned { type inet_service; }
            chain through { type filter hook forward priority 0
                udp dport @banned drop
                udp dport 7007 drop
                udp sport 7008 drop; }
            chain fresh { type filter hook forward priority 1; }; }""")
    host, near, far = site.server.host, site.client.host, site.internet
    host.run("ipset create banned hash:ip")
    host.run("iptables-legacy -A FORWARD -m set --match-set banned src -j DROP")
    far.ip("address add 203.0.113.10/32 dev lo", "address add 203.0.113.11/32 dev lo")
    # A change, and whether the connection then goes on, out and in.
    cases = {
        (FAR, 7000): ("true", [True, True]),
        (FAR, 7001): ("iptables-legacy -A FORWARD -p udp --dport 7001 -j DROP", [False, True]),
        (FAR6, 7002): ("ip6tables-legacy -A FORWARD -p udp --sport 7002 -j DROP", [True, False]),
        (FAR, 7003): ("nft add element inet rules banned { 7003 }", [False, True]),
        ("203.0.113.10", 7004): ("ipset add banned 203.0.113.10", [True, False]),
        ("203.0.113.11", 7005): ("ip route add blackhole 203.0.113.11", [False, True]),
        (FAR, 7006): ("conntrack -D -p udp --dport 7006", [False, False]),
    }
    talks = {end: Talk(near, far, *end) for end in cases}
    refused, unanswered = Talk(near, far, FAR, 7007), Talk(near, far, FAR, 7008)
    with talking(*talks.values(), rate=50):
        site.wait_carried()
        host.nft("add rule inet rules fresh ct state new udp dport 7006 drop")
        with talking(refused, unanswered, rate=50):
            for command, _ in cases.values():
                host.run(command)
            changed, before = time.monotonic(), site.carried()
            wait_for(lambda: all(talk.latest[way] > changed + 2.3 for end, talk in talks.items()
                                 for way in (0, 1) if cases[end][1][way]), "the rest to go on")
            assert all(now > then + 100 for now, then in zip(site.carried(), before))
    for end, (command, goes_on) in cases.items():
        assert [latest > changed + 2 for latest in talks[end].latest] == goes_on, command
    talks[FAR, 7000].assert_whole()
    assert not refused.numbers[0] and unanswered.numbers[0] and not unanswered.numbers[1]


def test_whatever_would_stop_a_connection_stops_it_within_two_seconds(lab):
    check_stopping(lab)


def test_what_must_see_every_packet_keeps_flows_with_the_kernel(lab):
    site = gateway(lab, offloads=True, queues=2, config="dataplane-cores 0,0")
    host = site.server.host

    def check(add, delete, reason):
        talk = Talk(site.client.host, site.internet)
        with talking(talk):
            site.wait_carried()
            host.run(add)
            wait_for(lambda: reason in site.flows()["reason"], reason)
            assert reason in site.server.ctl("status").stdout
            assert reason in site.server.ctl("doctor", "--seconds", "0.1").stdout
            before, heard = site.carried(), len(talk.numbers[1])
            wait_for(lambda: len(talk.numbers[1]) > heard + 20, "traffic")
            assert site.carried() == before
            host.run(delete)
            site.wait_carried()
            assert site.flows()["reason"] == ""
        return talk

    check("iptables-nft -A FORWARD -m quota --quota 999999999", "iptables-nft -F",
          "has a quota").assert_whole()
    # The kernel itself drops what comes while it changes a qdisc.
    check("tc qdisc replace dev tun0 root tbf rate 1gbit burst 1m limit 1m",
          "tc qdisc delete dev tun0 root", "tun0 has qdisc tbf")
