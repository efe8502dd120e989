"""Directives that exported client profiles carry, with a stock peer."""

import base64
import signal
import subprocess

import pytest

from harness import PENSTOCK, SERVER_INNER, SERVER_OUTER, STOCK, Roles, features, ping, wait_for

AS_CLIENT = Roles(STOCK, PENSTOCK)


def inline(lab, directive, name):
    return f"<{directive}>\n{(lab.keys / name).read_text()}</{directive}>\n"


def test_key_direction_turns_an_inline_key(lab, roles):
    """The stock end names its direction beside the file, so ours cannot be ignored unnoticed."""
    block = inline(lab, "tls-auth", "shared.key")
    if roles == AS_CLIENT:
        tunnel = lab.tunnel(roles, "tls-auth keys/shared.key 0", block + "key-direction 1")
    else:
        tunnel = lab.tunnel(roles, "key-direction 0\n" + block, "tls-auth keys/shared.key 1")
    assert ping(tunnel.client.host, SERVER_INNER)


def test_an_inline_pkcs12_is_all_that_a_client_needs(lab):
    bundle = subprocess.run(
        "openssl pkcs12 -export -in client2.crt -inkey client2.key -certfile ca.crt -passout pass:"
        .split(), cwd=lab.keys.directory, check=True, capture_output=True).stdout
    tunnel = lab.tunnel(AS_CLIENT, client="-ca\n-cert\n-key\n"
                        f"<pkcs12>\n{base64.encodebytes(bundle).decode()}</pkcs12>")
    tunnel.server.wait_log(r"\[client2\] Peer Connection Initiated")


@pytest.mark.parametrize("ours", ["compat-mode 2.4.0\ncipher AES-256-CBC",
                                  "ncp-ciphers AES-256-CBC"], ids=["compat-mode", "ncp-ciphers"])
def test_older_ways_to_offer_a_cipher(lab, roles, ours):
    theirs = "data-ciphers AES-256-CBC"
    tunnel = lab.tunnel(roles, *((theirs, ours) if roles == AS_CLIENT else (ours, theirs)))
    assert ping(tunnel.client.host, SERVER_INNER)


def test_proto_force_and_rport_choose_where_to_call(lab):
    server_host, host = lab.pair()
    lab.server(STOCK, server_host, "lport 2000")
    lab.server(STOCK, server_host, "lport 2000\nproto tcp-server\nserver 10.9.0.0 255.255.255.0")
    client = lab.client(PENSTOCK, host, f"""
        -remote
        rport 2000
        proto-force tcp-client
        <connection>
        remote {SERVER_OUTER}
        proto udp
        </connection>
        <connection>
        remote {SERVER_OUTER}
        proto tcp-client
        </connection>
    """)
    assert client.address() == "10.9.0.2"


def test_routes_that_name_no_gateway_take_the_configured_ones(lab):
    tunnel = lab.tunnel(AS_CLIENT, "server-ipv6 fd00:8::/64", """
        pull-filter ignore route-gateway
        route-gateway 10.8.0.9
        route-ipv6-gateway fd00:8::9
        route 10.1.0.0 255.255.0.0
        route 10.2.0.0 255.255.0.0 10.8.0.7
        route-ipv6 fd01::/64
        route-ipv6 fd02::/64 fd00:8::7
    """, both="dev tap")
    routes = tunnel.client.host.routes() | tunnel.client.host.routes(6)
    expected = {"10.1.0.0/16": "10.8.0.9", "10.2.0.0/16": "10.8.0.7",
                "fd01::/64": "fd00:8::9", "fd02::/64": "fd00:8::7"}
    assert {network: routes[network]["gateway"] for network in expected} == expected


def test_a_push_in_several_parts_arrives_whole(lab, roles):
    networks = [f"10.{number}.0.0" for number in range(100, 180)]
    tunnel = lab.tunnel(roles, "".join(f'push "route {net} 255.255.0.0"\n' for net in networks))
    assert tunnel.stock.count("push-continuation 2")
    assert {f"{net}/16" for net in networks} <= set(tunnel.client.host.routes())


@pytest.mark.parametrize("config, mtu", [("", 1600), ("tun-mtu-max 4000", 3000)],
                         ids=["default", "raised"])
def test_tun_mtu_max_bounds_a_pushed_mtu(lab, config, mtu):
    host = lab.tunnel(AS_CLIENT, "tun-mtu 3000", config).client.host
    assert host.ip_json("link show tun0")[0]["mtu"] == mtu
    assert ping(host, SERVER_INNER, size=mtu - 28)


def test_a_pushed_user_name_goes_with_the_token(lab):
    lab.write("check", '#!/bin/sh\necho "login:" $(cat "$1")\n', 0o755)
    lab.write("login", "name\nword\n")
    tunnel = lab.tunnel(AS_CLIENT, f"""
        script-security 2
        auth-user-pass-verify check via-file
        push "auth-token ticket"
        push "auth-token-user {base64.b64encode(b'other').decode()}"
    """, "auth-user-pass login")
    tunnel.client.signal(signal.SIGUSR1)
    logins = [tunnel.server.wait_log("login: (.*)", count)[1] for count in (1, 2)]
    assert logins == ["name word", "other ticket"]


def test_remap_usr1_turns_a_restart_into_an_exit(lab):
    client = lab.tunnel(AS_CLIENT, client="remap-usr1 SIGTERM").client
    assert client.stop(signal.SIGUSR1) == 0


def test_remap_usr1_makes_a_restart_read_the_file_again(lab):
    client = lab.tunnel(AS_CLIENT, client="remap-usr1 SIGHUP").client
    client.config_file.write_text(client.config_file.read_text() + "route 10.1.0.0 255.255.0.0\n")
    client.signal(signal.SIGUSR1)
    wait_for(lambda: "10.1.0.0/16" in client.host.routes(), "the new route")


@pytest.mark.parametrize("proto, allowed", [("udp", False), ("tcp", False), ("udp", True)])
def test_only_packets_for_the_servers_port_need_allow_recursive_routing(lab, proto, allowed):
    features.recursive_routing(lab, AS_CLIENT, proto, allowed)
