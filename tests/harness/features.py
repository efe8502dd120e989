"""What OpenVPN 2.7 added. Each check takes the programs for both ends, so that it runs against 2.6
in CI, with Penstock at the end that has the feature, and against 2.7 in both roles."""

import base64
import signal
import socket
import subprocess
import time
from textwrap import dedent

from cryptography.hazmat.primitives import ciphers, hashes, hmac

from .daemon import READY, Daemon, Kind, Roles
from .lab import SERVER_INNER, SERVER_OUTER, Lab, Tunnel
from .management import LISTEN, Management
from .network import Host, link
from .process import wait_for
from .scripts import lines
from .traffic import ping, transfer, wait_reachable

PASSWORDS = "script-security 3\nauth-user-pass-verify check via-env\n"
RENEGOTIATE = "reneg-sec 2\nhand-window 2\n"


def note_variables(lab: Lab, pattern: str) -> str:
    """Directives for an `up` script that writes the variables which match to `variables`."""
    lab.write("note", f"#!/bin/sh\nenv | grep -E '^({pattern})' | sort >variables\n", 0o755)
    return "script-security 2\nup note\n"


def note_logins(lab: Lab) -> None:
    lab.write("check", '#!/bin/sh\necho "$username/$password" >>logins\n', 0o755)


def one_pool_for_all_listeners(lab: Lab, roles: Roles) -> tuple[Daemon, list[Daemon]]:
    """Returns the server, and its clients on UDP, UDP over IPv6, and TCP."""
    host, hosts = lab.switched(3)
    host.ip("address add 192.0.2.9/24 dev eth0")
    noting = note_variables(lab, "local_|proto_|remote_")
    server = lab.server(roles.server, host, noting + dedent("""
        local 192.0.2.9 443 tcp
        local *
        local 2001:db8::1 1195 udp
        client-to-client
        explicit-exit-notify
    """))
    remotes = ["192.0.2.1", "2001:db8::1 1195", "192.0.2.9 443 tcp"]
    clients = [lab.client(roles.client, hosts[index], f"remote {remote}\nconnect-retry 1 1",
                          identity=f"client{index + 1}", wait=False)
               for index, remote in enumerate(remotes)]
    addresses = [client.wait_ready().address() for client in clients]
    assert sorted(addresses) == ["10.8.0.2", "10.8.0.3", "10.8.0.4"]
    for index, client in enumerate(clients):
        wait_reachable(client.host, addresses[index - 1])
    assert lines(lab, "variables") == [
        "local_1=192.0.2.9", "local_3=2001:db8::1", "local_port_1=443", "local_port_2=1194",
        "local_port_3=1195", "proto_1=tcp-server", "proto_2=udp", "proto_3=udp",
        "remote_port_1=1194"]
    return server, clients


def override_username(lab: Lab, roles: Roles) -> Tunnel:
    """The client is told its new name with its token, and comes back under it."""
    note_logins(lab)
    lab.write("login", "alice\nsecret\n", 0o600)
    lab.write("clients/client1", "override-username bob\n")
    tunnel = lab.tunnel(roles, PASSWORDS + "client-config-dir clients\nhand-window 2\n"
                        "auth-gen-token 0 600 external-auth\n" + LISTEN,
                        "auth-user-pass login\n" + RENEGOTIATE)
    management = Management(tunnel.server)
    (row,) = [line for line in management.ask("status 2") if line.startswith("CLIENT_LIST")]
    management.close()
    assert row.split(",")[9] == "bob"
    wait_for(lambda: len(lines(lab, "logins")) >= 2, "a renegotiation")
    first, second = lines(lab, "logins")[:2]
    assert first == "alice/secret" and second.startswith("bob/SESS_ID_AT_")
    assert ping(tunnel.client.host, SERVER_INNER) and tunnel.client.count(READY) == 1
    return tunnel


def name_for_a_certificate(lab: Lab, roles: Roles) -> None:
    """A client with no password at all is given a name and a token, and renegotiates with them."""
    note_logins(lab)
    lab.write("clients/client1", "override-username bob\n")
    tunnel = lab.tunnel(roles, PASSWORDS + "client-config-dir clients\nauth-user-pass-optional\n"
                        "auth-gen-token 0 600 external-auth\nhand-window 2", RENEGOTIATE)
    wait_for(lambda: len(lines(lab, "logins")) >= 2, "a renegotiation")
    first, second = lines(lab, "logins")[:2]
    assert first == "/" and second.startswith("bob/SESS_ID_AT_")
    assert ping(tunnel.client.host, SERVER_INNER) and tunnel.client.count(READY) == 1


def recursive_routing(lab: Lab, roles: Roles, proto: str = "udp", allowed: bool = False) -> None:
    """All but the client's own packets are routed into the tunnel, those for the server's outer
    address too. It carries them, unless they are for the port that it talks to itself."""
    tunnel = lab.tunnel(roles, client="mark 7\n" + "allow-recursive-routing" * allowed,
                        both=f"proto {proto}")
    host, server = tunnel.client.host, tunnel.server.host
    host.ip(f"route add {SERVER_OUTER} dev tun0 table 9", "rule add not fwmark 7 table 9")
    server.nft("table ip seen { counter port {}; chain in { type filter hook input priority 0;"
               f" iifname tun0 {proto} dport 1194 counter name port drop; }}; }}")
    with host.socket(kind=socket.SOCK_DGRAM if proto == "udp" else socket.SOCK_STREAM) as caller:
        caller.setblocking(False)
        if caller.connect_ex((SERVER_OUTER, 1194)) == 0:
            caller.send(b"x")
        assert ping(host, SERVER_OUTER)
    transfer(host, server, SERVER_OUTER, 20_000)
    assert f"packets {allowed:d} " in server.run("nft list counter ip seen port").stdout


def routes_in(host: Host, table: str) -> set[str]:
    return {route["dst"] for route in host.ip_json("route show table all")
            if route.get("table", "main") == table and route.get("protocol") != "kernel"}


def route_table_and_redirect_variables(lab: Lab, roles: Roles) -> Tunnel:
    """Only routes after route-table go there, pushed ones among them."""
    tunnel = lab.tunnel(roles, """
        server-ipv6 fd00::/64
        push "route 10.3.0.0 255.255.0.0"
        push "route-table 99"
        push "route-ipv6 fd03::/64"
        push "redirect-gateway def1 ipv6"
    """, note_variables(lab, "route_redirect_") + dedent("""
        route 10.1.0.0 255.255.0.0
        route-table 55
        route 10.2.0.0 255.255.0.0 net_gateway
    """), routed=True)
    host = tunnel.client.host
    assert routes_in(host, "55") == {"10.2.0.0/16", "10.3.0.0/16", "fd03::/64", "::/3", "2000::/4",
                                     "3000::/4", "fc00::/7"}
    assert {"10.1.0.0/16", "0.0.0.0/1", "128.0.0.0/1"} <= routes_in(host, "main")
    assert lines(lab, "variables") == ["route_redirect_gateway_ipv4=1",
                                       "route_redirect_gateway_ipv6=1"]
    return tunnel


def key_age(lab: Lab, roles: Roles) -> None:
    """Keys that are too old, or undated, get no answer."""
    def wrapped_key(name: str, metadata: bytes) -> str:
        subprocess.run(["openvpn", "--tls-crypt-v2", "wrap-server.key", "--genkey",
                        "tls-crypt-v2-client", name, base64.b64encode(metadata).decode()],
                       cwd=lab.keys.directory, check=True, capture_output=True)
        return f"tls-crypt-v2 keys/{name}"

    host, hosts = lab.switched(3)
    server = lab.server(roles.server, host, "tls-crypt-v2 keys/wrap-server.key\n"
                                            "tls-crypt-v2-max-age 2")
    refused = []
    for number, config in enumerate([wrapped_key("undated.key", b"12345678"),
                                     dated_key(lab, "old.key", 3)], 2):
        refused.append(lab.client(roles.client, hosts[number - 2], config, wait=False))
        server.wait_log(rf"TLS Error: .*tls-crypt-v2 client key.*192\.0\.2\.{number}:")
    lab.client(roles.client, hosts[2], dated_key(lab, "young.key", 1))
    assert not any(client.count("VERIFY OK") for client in refused)


def dated_key(lab: Lab, name: str, days: int) -> str:
    """A directive for a tls-crypt-v2 client key that was made so long ago."""
    server_key = base64.b64decode("".join(lines(lab, "keys/wrap-server.key")[1:-1]))
    key = bytes(range(256))
    plain = key + b"\x01" + (int(time.time()) - days * 86400).to_bytes(8, "big")
    length = (32 + len(plain) + 2).to_bytes(2, "big")
    mac = hmac.HMAC(server_key[64:96], hashes.SHA256())
    mac.update(length + plain)
    tag = mac.finalize()
    cipher = ciphers.Cipher(ciphers.algorithms.AES(server_key[:32]), ciphers.modes.CTR(tag[:16]))
    text = base64.encodebytes(key + tag + cipher.encryptor().update(plain) + length).decode()
    label = "OpenVPN tls-crypt-v2 client key-----\n"
    lab.write(name, f"-----BEGIN {label}{text}-----END {label}", 0o600)
    return f"tls-crypt-v2 {name}"


def same_interface(lab: Lab, roles: Roles) -> Tunnel:
    """The server's best route to the client is a dead end, and it must not take it."""
    server, router, client = lab.routed()
    link(server, "203.0.113.1/24", lab.host("dead-end"), "203.0.113.2/24", a_name="eth1")
    server.ip("route add 198.51.100.0/24 via 203.0.113.2")
    for name in "all", "eth0":
        server.sysctl(f"net.ipv4.conf.{name}.rp_filter", 0)
    tunnel = Tunnel(lab.server(roles.server, server, "multihome same-interface"),
                    lab.client(roles.client, client), router)
    tunnel.check(20_000)
    return tunnel


def _asking_client(lab: Lab, kind: Kind, host: Host, config: str) -> tuple[Daemon, Management]:
    client = lab.client(kind, host, config + LISTEN + "management-hold\nmanagement-query-passwords",
                        wait=False)
    management = Management(client)
    management.notice(">HOLD")
    assert management.ask("version")[1] == "Management Version: 6"
    assert management.ask("version 5") == ["SUCCESS: Management client version set to 5"]
    management.do("hold release")
    return client, management


def asking_a_front_end(lab: Lab, roles: Roles) -> None:
    """username-only; then a concatenated challenge, answered with a password in several lines."""
    note_logins(lab)
    server_host, host = lab.pair()
    lab.server(roles.server, server_host, PASSWORDS)
    client, management = _asking_client(lab, roles.client, host, "auth-user-pass username-only\n")
    management.notice(">PASSWORD:Need 'Auth' username$")
    management.do("username Auth alice")
    client.wait_ready().stop()
    management.close()

    client, management = _asking_client(lab, roles.client, host,
                                        "auth-user-pass\nstatic-challenge PIN? 1 concat\n")
    management.notice(r">PASSWORD:Need 'Auth' username/password SC:3,PIN\?$")
    management.do("username Auth bob")
    management.do("password Auth\nc2VjcmV0\nMTIzNA==\nEND")
    client.wait_ready()
    management.close()
    assert lines(lab, "logins") == ["alice/[[BLANK]]", "bob/secret1234"]


def key_files(lab: Lab, who: str, form: str) -> str:
    """`cert` and `key` lines that name "pem", "der" or "p12" files by URI."""
    commands = {"der": [f"x509 -in {who}.crt -outform DER -out {who}.crt.der",
                        f"pkey -in {who}.key -outform DER -out {who}.key.der"],
                "p12": [f"pkcs12 -export -passout pass: -in {who}.crt -inkey {who}.key "
                        f"-out {who}.{part}.p12" for part in ("crt", "key")]}
    for command in [] if form == "pem" else commands[form]:
        subprocess.run(["openssl", *command.split()], cwd=lab.keys.directory, check=True)
    suffix = "" if form == "pem" else f".{form}"
    return f"cert file:{lab.keys / who}.crt{suffix}\nkey file://{lab.keys / who}.key{suffix}\n"


def preresolve(lab: Lab, roles: Roles, root: str = "") -> None:
    """A remote that was never tried is reached with the names gone. `root` is the client's."""
    server_host, host = lab.pair()
    server_host.ip("address add 192.0.2.9/24 dev eth0")
    first = lab.server(roles.server, server_host, "local 192.0.2.1\nexplicit-exit-notify 2")
    hosts = lab.write("hosts", "192.0.2.1 first.test\n192.0.2.9 second.test\n")
    sources = lab.write("nsswitch.conf", "passwd: files\nhosts: files\n")
    mounts = {f"{root}/etc/hosts": hosts, f"{root}/etc/nsswitch.conf": sources}
    client = lab.client(roles.client, host, "remote first.test\nremote second.test\npreresolve\n"
                        "connect-retry 1 1\nconnect-timeout 2", mounts=mounts)
    hosts.write_text("")
    first.stop(signal.SIGTERM)
    lab.server(roles.server, server_host, "local 192.0.2.9")
    client.wait_ready(2)
    assert not client.count("Cannot resolve")
