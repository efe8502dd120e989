"""What a server keeps through floods, reloads and the loss of its control process."""

import contextlib
import os
import re
import signal
import socket
import struct
import time
from pathlib import Path

import pytest

from harness import (PENSTOCK, READY, SERVER_INNER, SERVER_OUTER, STOCK, Roles, Tunnel, UdpStream,
                     ping, wait_for, wait_reachable)
from harness.flood import flood
from harness.ports import dpdk_port, leave_to_dpdk
from harness.preload import Preload
from harness.status import STATUS, read_status, wait_clients

AS_SERVER = Roles(PENSTOCK, STOCK)
SERVER = (SERVER_OUTER, 1194)
RESUMED = "carries on with"


def reset(session):
    return b"\x38" + session + bytes(5)


def third_packet(session, cookie, payload=b""):
    return b"\x20" + session + b"\x01" + bytes(4) + cookie + struct.pack("!I", 1) + payload


def first_packets(sender):
    sender.sendto(reset(os.urandom(8)), SERVER)


def garbage(sender):
    sender.sendto(bytes([0x20 + 8 * (time.monotonic_ns() % 8)]) + os.urandom(100), SERVER)


def failing_handshakes(sender):
    """Proves its address each time, as a real caller does, and then talks nonsense."""
    session = os.urandom(8)
    sender.sendto(reset(session), SERVER)
    try:
        while (reply := sender.recv(2000, socket.MSG_DONTWAIT)):
            if reply[0] == 0x40:
                sender.sendto(third_packet(reply[14:22], reply[1:9], b"\x16nonsense"), SERVER)
    except BlockingIOError:
        pass


def resident_kb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4


@pytest.mark.parametrize("send", [first_packets, garbage, failing_handshakes])
def test_a_flood_from_one_address_shuts_nobody_else_out(lab, send):
    host, (established, newcomer, flooder) = lab.switched(3)
    server = lab.server(PENSTOCK, host)
    lab.client(STOCK, established)
    control = server.children()["control"]
    memory, logged = resident_kb(control), server.count("\n")
    began = time.monotonic()
    with contextlib.ExitStack() as stack:
        senders = [stack.enter_context(flooder.socket(kind=socket.SOCK_DGRAM)) for _ in range(100)]
        stream = stack.enter_context(UdpStream(established, host, SERVER_INNER))
        with flood(lambda: [send(sender) for sender in senders], 0.02, 1000):
            lab.client(STOCK, newcomer, "server-poll-timeout 5\nconnect-retry-max 1",
                       identity="client2")

    stream.assert_perfect()
    # In each period, 200 warnings of each of two kinds. A period of 10 s counts whole seconds.
    assert server.count("\n") - logged < 500 * (1 + (time.monotonic() - began) // 9)
    assert resident_kb(control) - memory < 64_000


@pytest.mark.parametrize("way", ["af_xdp", "dpdk"])
def test_a_lease_outlasts_a_flood_that_overflows_the_socket(lab, way):
    host, (established, flooder) = lab.switched(2, offloads=way != "dpdk")
    port = ""
    if way == "dpdk":
        host.ip("address flush dev eth0")
        leave_to_dpdk(host, "eth0")
        port = dpdk_port("net_af_packet0,iface=eth0", 1)
    server = lab.server(PENSTOCK, host, f"{port}rcvbuf 4096")
    lab.client(STOCK, established)
    server.lease(established, SERVER_INNER)
    dataplane = server.children()["dataplane"]

    def burst():  # the dataplane is held back, so that a small flood keeps its socket full
        os.kill(dataplane, signal.SIGSTOP)
        for _ in range(50):
            sender.sendto(b"\x48\x00\x03\x00" + bytes(40), SERVER)
        time.sleep(0.1)
        os.kill(dataplane, signal.SIGCONT)

    with flooder.socket(kind=socket.SOCK_DGRAM) as sender:
        with UdpStream(established, host, SERVER_INNER, size=1000, drain=0.5) as stream:
            with flood(burst, 0.005, 1000):
                stream.wait_more(800)
    assert server.drops("socket") > 500
    assert stream.lost <= 10 + stream.sent / 50, stream


def test_a_wrong_cookie_makes_no_state(lab):
    host, stranger = lab.pair()
    lab.server(PENSTOCK, host)
    session = os.urandom(8)
    with stranger.socket(kind=socket.SOCK_DGRAM) as caller:
        caller.settimeout(30)
        caller.sendto(reset(session), SERVER)
        cookie = caller.recv(2000)[1:9]
        caller.sendto(third_packet(session, bytes([cookie[0] ^ 1]) + cookie[1:]), SERVER)
        caller.sendto(reset(os.urandom(8)), SERVER)
        assert caller.recv(2000)[0] == 0x40  # and not an acknowledgement before it
        caller.sendto(third_packet(session, cookie), SERVER)
        assert caller.recv(2000)[0] == 0x28


def test_idle_tcp_connections_from_one_address_shut_nobody_else_out(lab):
    host, (newcomer, flooder) = lab.switched(2)
    server = lab.server(PENSTOCK, host, "proto tcp-server")
    idle = [flooder.socket() for _ in range(600)]
    try:
        for connection in idle:
            connection.connect(SERVER)
        server.wait_log("Too many unfinished or failed handshakes from 192.0.2.3")
        Tunnel(server, lab.client(STOCK, newcomer, "proto tcp-client")).check(20_000, fast=False)
    finally:
        for connection in idle:
            connection.close()


def test_failures_behind_a_proxy_do_not_shut_out_its_other_clients(lab):
    host, proxy = lab.pair()
    server = lab.server(PENSTOCK, host, "proto tcp-server")
    failures = []

    def fail():
        with proxy.socket() as connection, contextlib.suppress(ConnectionError):
            connection.settimeout(30)
            connection.connect(SERVER)
            connection.sendall(struct.pack("!H", 14) + reset(os.urandom(8)))
            failures.append(connection.recv(100))

    with flood(fail, 0.005, 6000):
        wait_for(lambda: len(failures) > 110, "more failures than a busy server allows")
        lab.client(STOCK, proxy, "proto tcp-client\nconnect-retry-max 1")
    assert all(failures) and not server.count("failed handshakes")


@pytest.mark.parametrize("proto", ["udp", "tcp"])
def test_a_new_control_process_knows_all_that_the_old_one_did(lab, proto):
    lab.write("check", "#!/bin/sh\n[ ! -e used ] || [ $username != alice ] && touch used\n", 0o755)
    lab.write("leave", '#!/bin/sh\necho "$common_name $username $tls_id_0 $IV_PLAT" >> left\n',
              0o755)
    lab.write("alice", "alice\nonce\n", 0o600)
    lab.write("bob", "bob\nsecret\n", 0o600)
    host, hosts = lab.switched(3)
    server = lab.server(PENSTOCK, host, STATUS + f"""
        proto {proto}
        script-security 3
        auth-user-pass-verify ./check via-env
        client-disconnect ./leave
        auth-gen-token
    """)
    alice = lab.client(STOCK, hosts[0], f"proto {proto}\nauth-user-pass alice\nreneg-sec 4")
    bob = f"proto {proto}\nauth-user-pass bob\nexplicit-exit-notify 1"
    away = lab.client(STOCK, hosts[1], bob, identity="client2")
    away.signal(signal.SIGTERM)
    before = wait_clients(server, "client1")["client1"]

    with UdpStream(hosts[0], host, SERVER_INNER) as stream:
        server.kill_child("control")
        server.wait_log(f"{RESUMED} 1 client")
        server.wait_log(f"(?s){RESUMED}.*auth-token authentication succeeded")
        assert lab.client(STOCK, hosts[2], bob, identity="client3").address() == "10.8.0.4"
        assert lab.client(STOCK, hosts[1], bob, identity="client2").address() == "10.8.0.3"
    stream.assert_perfect()

    rows = wait_clients(server, "client1", "client2", "client3")
    assert all(rows["client1"][column] == value for column, value in before.items()
               if not column.startswith("Bytes"))
    assert len({row["Client ID"] for row in rows.values()}) == 3 and alice.count(READY) == 1
    server.stop()
    assert "client1 alice CN=client1 linux\n" in (lab.directory / "left").read_text()


def test_a_client_with_a_large_record_outlives_control_and_an_upgrade(lab):
    lab.write("ccd/client1", "".join(f"iroute 10.30.{n // 256}.{n % 256}\n" for n in range(4000)))
    tunnel = lab.tunnel(AS_SERVER, "verb 2\nclient-config-dir ccd\nroute 10.30.0.0 255.255.0.0\n"
                        "max-routes-per-client 5000")
    server = tunnel.server
    tunnel.client.host.ip("address add 10.30.15.159/32 dev lo")
    wait_reachable(server.host, "10.30.15.159")
    server.kill_child("control")
    server.wait_log(f"{RESUMED} 1 client")
    server.ctl("upgrade")
    server.wait_log(f"{RESUMED} 1 client", 2)
    wait_reachable(server.host, "10.30.15.159")
    assert tunnel.client.count(READY) == 1


def test_a_client_can_be_kicked_after_a_new_control_process_took_it_over(lab):
    tunnel = lab.tunnel(AS_SERVER)
    tunnel.server.kill_child("control")
    tunnel.server.wait_log(RESUMED)

    tunnel.server.ctl("kick", "client1")
    tunnel.client.wait_log("server-pushed-connection-reset")
    tunnel.client.wait_ready(2)


def test_a_reload_applies_per_client_files_and_revocation_to_connected_clients(lab):
    lab.write("ccd/client1", "iroute 10.30.0.0 255.255.0.0\n")
    host, hosts = lab.switched(3)
    hosts[0].ip("address add 10.30.0.1/32 dev lo", "address add 10.40.0.1/32 dev lo")
    server = lab.server(PENSTOCK, host, STATUS + "client-config-dir ccd\ncrl-verify keys/crl.pem\n"
                        "route 10.0.0.0 255.0.0.0")
    staying, disabled, revoked = (lab.client(STOCK, place, identity=f"client{number}")
                                  for number, place in enumerate(hosts, 1))
    assert ping(host, "10.30.0.1")

    lab.write("ccd/client1", "iroute 10.40.0.0 255.255.0.0\n")
    lab.write("ccd/client2", "disable\n")
    lab.keys.revoke("client3")
    with UdpStream(hosts[0], host, SERVER_INNER) as stream:
        server.ctl("reload")
        wait_clients(server, "client1")
        disabled.wait_log("AUTH_FAILED")
        server.wait_log("VERIFY ERROR.*revoked")
    stream.assert_perfect()
    assert ping(host, "10.40.0.1") and not ping(host, "10.30.0.1", 2, timeout=1).received
    assert staying.count(READY) == revoked.count(READY) == 1


def test_a_reload_with_a_bad_per_client_file_changes_nothing_for_any_client(lab):
    lab.write("ccd/client2", "iroute 10.30.0.0 255.255.0.0\n")
    host, hosts = lab.switched(2)
    hosts[1].ip("address add 10.30.0.1/32 dev lo")
    server = lab.server(PENSTOCK, host, "client-config-dir ccd\nroute 10.30.0.0 255.255.0.0")
    first = lab.client(STOCK, hosts[0])
    lab.client(STOCK, hosts[1], identity="client2")

    def refusal():
        result = server.ctl("reload", check=False)
        assert result.returncode == 1
        assert ping(host, "10.30.0.1") and ping(hosts[0], SERVER_INNER)
        return result.stderr
    lab.write("ccd/client1", "disable\n")
    bad = lab.write("ccd/client2", "# moved\niroute 10.40.0.0 255.0.255.0\n")
    assert re.search(r"ccd/client2:2: iroute: .*255\.0\.255\.0", refusal())
    bad.unlink()
    bad.mkdir()
    assert re.search("client2.*Is a directory", refusal())

    bad.rmdir()
    server.ctl("reload")
    first.wait_log("server-pushed-connection-reset")


def test_a_reload_reads_per_client_files_where_the_new_configuration_says(lab):
    tunnel = lab.tunnel(AS_SERVER, "route 10.30.0.0 255.255.0.0")
    tunnel.client.host.ip("address add 10.30.0.1/32 dev lo")
    lab.write("ccd/client1", "iroute 10.30.0.0 255.255.0.0\n")
    with tunnel.server.config_file.open("a") as config:
        config.write("client-config-dir ccd\nccd-exclusive\n")
    tunnel.server.ctl("reload")
    wait_reachable(tunnel.server.host, "10.30.0.1")
    assert not tunnel.client.count("process restarting")


def test_a_handshake_that_began_before_a_reload_meets_its_revocation_list(lab):
    host, router, client_host = lab.routed()
    server = lab.server(PENSTOCK, host, "tls-timeout 1")
    router.drop_forwarded(f"ip saddr {SERVER_OUTER} meta l4proto udp @th,64,5 4")
    client = lab.client(STOCK, client_host, wait=False)
    wait_for(lambda: re.search("packets [1-9]", router.run("nft", "list", "ruleset").stdout),
             "the server to begin TLS")

    lab.keys.revoke("client1")
    with server.config_file.open("a") as config:
        config.write("crl-verify keys/crl.pem\n")
    server.ctl("reload")
    router.drop_forwarded(None)
    outcome = server.wait_log("certificate revoked|Peer Connection Initiated")
    assert outcome[0] == "certificate revoked" and not client.count("PUSH_REPLY")


def test_a_login_that_began_before_a_reload_meets_its_per_client_files(lab):
    lab.write("check", "#!/bin/sh\ntouch asked\nuntil [ -e go ]; do sleep 0.1; done\n", 0o755)
    lab.write("alice", "alice\nsecret\n", 0o600)
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, "script-security 3\nauth-user-pass-verify ./check via-env")
    client = lab.client(STOCK, client_host, "auth-user-pass alice", wait=False)
    wait_for((lab.directory / "asked").exists, "the password to be checked")

    lab.write("ccd/client1", "disable\n")
    with server.config_file.open("a") as config:
        config.write("client-config-dir ccd\n")
    server.ctl("reload")
    lab.write("go", "")
    assert client.wait_log("AUTH_FAILED|PUSH_REPLY")[0] == "AUTH_FAILED"
    assert server.count("due to 'disable' directive")


@pytest.mark.parametrize("line, outcome", [
    ("disable", "Connection reset command was pushed"),
    ("push 'setenv-safe second 1'", "PUSH_REPLY.*second")], ids=["disabled", "changed"])
def test_a_reload_reaches_a_login_that_waits_for_client_connect(lab, line, outcome):
    lab.write("connect", "#!/bin/sh\ntouch asked\nuntil [ -e go ]; do sleep 0.1; done\n", 0o755)
    lab.write("ccd/client1", "push 'setenv-safe first 1'\n")
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, "script-security 2\nclient-connect connect\n"
                        "client-config-dir ccd")
    client = lab.client(STOCK, client_host, wait=False)
    wait_for((lab.directory / "asked").exists, "the script to run")

    lab.write("ccd/client1", line + "\n")
    server.ctl("reload")
    lab.write("go", "")
    client.wait_log(f"{outcome}|setenv-safe first")
    assert not client.count("setenv-safe first")


def test_a_server_out_of_descriptors_says_so_and_recovers(lab):
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, "proto tcp-server")
    control = server.children()["control"]
    uid, gid = re.findall(r"[UG]id:\s+(\d+)", Path(f"/proc/{control}/status").read_text())
    limit = f"setpriv --reuid {uid} --regid {gid} --clear-groups prlimit --pid {control} --nofile"
    host.run(f"{limit}=3:")
    client = lab.client(STOCK, client_host, "proto tcp-client", wait=False)

    server.wait_log("cannot accept a connection for now")
    host.run(f"{limit}=1024:")
    Tunnel(server, client.wait_ready()).check(20_000, fast=False)


def test_setting_the_date_disturbs_no_tunnel(lab):
    host, hosts = lab.switched(2)
    clock = Preload(lab, "shifted_clock", "CLOCK_SHIFT_FILE")
    wrapped = "tls-crypt keys/shared.key\n"
    timers = "session-timeout 3600\ninactive 600"
    server = lab.server(PENSTOCK, host, STATUS + wrapped + timers, env=clock.env)
    client = lab.client(STOCK, hosts[0], wrapped + "reneg-sec 2")

    with UdpStream(hosts[0], host, SERVER_INNER) as stream:
        for seconds in (30 * 86400, -3600):
            clock.set(seconds)
            wait_for(lambda: abs(int(read_status(server).splitlines()[1].split(",")[2])
                                 - time.time() - seconds) < 60, "the status to show the new date")
            client.wait_log("Control Channel: TLS", client.count("Control Channel: TLS") + 1)
        lab.client(STOCK, hosts[1], wrapped, identity="client2")
    stream.assert_perfect()
    assert client.count(READY) == 1


@pytest.mark.parametrize("identity", ["client2", "client1"], ids=["another", "itself"])
def test_a_client_floats_onto_an_address_in_use_only_if_it_is_its_own(lab, identity):
    host, hosts = lab.switched(2)
    server = lab.server(PENSTOCK, host, STATUS + "duplicate-cn")
    lab.client(STOCK, hosts[0], "-nobind\nlport 5000")
    lab.client(STOCK, hosts[1], "-nobind\nlport 5000", identity=identity)
    hosts[1].nft("table ip forge { chain out { type filter hook output priority -300;"
                 " udp dport 1194 notrack ip saddr set 192.0.2.2; }; }")
    ping(hosts[1], SERVER_INNER, 3, interval=0.2, timeout=1)

    if identity == "client1":
        row = wait_clients(server, "client1")["client1"]
        assert (row["Real Address"], row["Virtual Address"]) == ("192.0.2.2:5000", "10.8.0.3")
    else:
        server.wait_log("Disallow float to an address taken by another client")
        assert ping(hosts[0], SERVER_INNER)
        rows = wait_clients(server, "client1", "client2")
        assert rows["client2"]["Real Address"] == "192.0.2.3:5000"


def test_a_kicked_client_that_does_not_listen_passes_no_more_data(lab):
    tunnel = lab.tunnel(AS_SERVER, STATUS, routed=True)
    tunnel.router.drop_forwarded("ip saddr 192.0.2.1")
    with UdpStream(tunnel.client.host, tunnel.server.host, SERVER_INNER, drain=0.1) as stream:
        stream.wait_more()
        tunnel.server.ctl("kick", "client1")
        wait_clients(tunnel.server)
        sent = stream.sent
        wait_for(lambda: stream.sent > sent + 20, "what was on its way to be counted")
        passed, sent = stream.received, stream.sent
        wait_for(lambda: stream.sent > sent + 50, "the client to go on sending")
    assert stream.received == passed
