"""Connection tracking and NAT, which see only a sample of what takes the fast path."""

import socket
import time

from harness import (PENSTOCK, READY, SERVER_INNER, STOCK, Tunnel, UdpStream, link, ping, transfer,
                     wait_for)
from harness.paths import wait_path

HANDSHAKE_DONE = r"Control Channel: TLS"
TRACKING_SECONDS = 2


def stateful_firewall(host, *, listens):
    """Drops everything but the first packet of the expected side, and what follows from it."""
    allow = "udp dport 1194 accept;"
    host.nft(f"""table inet firewall {{
        chain input {{ type filter hook input priority 0; policy drop;
            ct state established,related accept; iifname "tun0" accept; {allow if listens else ""}
        }}
        chain output {{ type filter hook output priority 0; policy drop;
            ct state established,related accept; oifname "tun0" accept; {"" if listens else allow}
        }}
    }}""")
    for name in ("udp_timeout", "udp_timeout_stream"):
        host.sysctl(f"net.netfilter.nf_conntrack_{name}", TRACKING_SECONDS)


def tracked(host):
    return host.run("conntrack -L -p udp --dport 1194").stdout


def test_renegotiation_passes_a_stateful_firewall_after_long_fast_traffic(lab, roles):
    """The server renegotiates: a packet that neither firewall lets start a connection."""
    server_host, client_host = lab.pair()
    stateful_firewall(server_host, listens=True)
    stateful_firewall(client_host, listens=False)
    tunnel = Tunnel(lab.server(roles.server, server_host, "reneg-sec 5 5"),
                    lab.client(roles.client, client_host))
    with tunnel.fast_path(control=60), \
            UdpStream(client_host, server_host, SERVER_INNER, rate=50) as there, \
            UdpStream(server_host, client_host, tunnel.client.address(), rate=50) as back:
        time.sleep(TRACKING_SECONDS * 1.5)
        assert "ASSURED" in tracked(tunnel.penstock.host)
        tunnel.stock.wait_log(HANDSHAKE_DONE, 2)
        there.wait_more(5)
    there.assert_perfect()
    back.assert_perfect()
    assert tunnel.client.count(READY) == 1


def test_flushed_entry_is_made_again(lab):
    server_host, client_host = lab.pair()
    stateful_firewall(client_host, listens=False)
    tunnel = Tunnel(lab.server(STOCK, server_host), lab.client(PENSTOCK, client_host))
    with tunnel.fast_path(), UdpStream(client_host, server_host, SERVER_INNER):
        client_host.run("conntrack -F")
        wait_for(lambda: tracked(client_host), "the entry")
        assert ping(client_host, SERVER_INNER, 8)


def test_clients_are_masqueraded_and_filtered(lab):
    server_host, client_host = lab.pair()
    outside = lab.host("outside")
    link(server_host, "203.0.113.1/24", outside, "203.0.113.2/24 203.0.113.3/24", a_name="eth1")
    server_host.forward()
    server_host.nft("table ip nat { chain out { type nat hook postrouting priority 100;"
                    " ip saddr 10.8.0.0/24 masquerade; }; }")
    server_host.drop_forwarded("iifname tun0 ip daddr 203.0.113.3")
    tunnel = Tunnel(lab.server(PENSTOCK, server_host, 'push "route 203.0.113.0 255.255.255.0"'),
                    lab.client(STOCK, client_host))
    with tunnel.fast_path(), outside.socket() as listener, client_host.socket() as caller:
        transfer(client_host, outside, "203.0.113.2", 200_000)
        listener.bind(("203.0.113.2", 0))
        listener.listen()
        caller.connect(listener.getsockname())
        accepted, (source, _) = listener.accept()
        accepted.shutdown(socket.SHUT_RDWR)
        accepted.close()
        assert source == "203.0.113.1"
        assert not ping(client_host, "203.0.113.3", 1, timeout=0.5).received


def test_redirected_port_keeps_only_its_own_clients_on_the_socket(lab):
    server_host, hosts = lab.switched(2)
    server_host.nft("table ip nat { chain in { type nat hook prerouting priority -100;"
                    " udp dport 443 redirect to :1194; }; }")
    server = lab.server(PENSTOCK, server_host)
    direct = lab.client(STOCK, hosts[0])
    redirected = lab.client(STOCK, hosts[1], "remote 192.0.2.1 443\nreneg-sec 2",
                            identity="client2")
    with UdpStream(server_host, hosts[1], redirected.address()) as stream:
        Tunnel(server, redirected).check(fast=False)
        redirected.wait_log(HANDSHAKE_DONE, 2)
    stream.assert_perfect()
    wait_path(server, "socket", reason="the host's NAT rewrites its packets")
    assert server.count("NAT rewrites") == 1
    redirected.stop()
    Tunnel(server, direct).check()


def test_client_whose_own_host_rewrites_its_source(lab):
    server_host, client_host = lab.pair()
    client_host.nft("table ip nat { chain out { type nat hook postrouting priority 100;"
                    " udp dport 1194 snat to 192.0.2.2:4000; }; }")
    tunnel = Tunnel(lab.server(STOCK, server_host), lab.client(PENSTOCK, client_host))
    tunnel.check(fast=False)
    wait_path(tunnel.client, "socket", reason="the host's NAT rewrites its packets")
    assert tunnel.server.count("192.0.2.2:4000") and not tunnel.server.count("floated")
