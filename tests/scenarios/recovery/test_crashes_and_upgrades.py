"""Crashes, reloads and upgrades under traffic from stock peers that must not notice."""

import contextlib
import os
import resource
import select
import shutil
import signal
import socket
import time
from pathlib import Path

import pytest

from harness import (PENSTOCK, READY, SERVER_INNER, STOCK, Capture, Kind, Roles, UdpStream, inject,
                     ping, program, transfer, wait_for, wait_reachable)

AS_SERVER = Roles(PENSTOCK, STOCK)
PROGRAMS = ("penstock", "penstock-control", "penstock-dataplane", "penstock-hooks")
STATIC_KEY = "dev tun\ncipher AES-256-CBC\nauth SHA256\nverb 3\n"


def wait_replaced(daemon, name, count=1):
    def replaced():
        status = daemon.status()
        return status["processes"][name]["restarts"] >= count and status["state"] == "running"
    wait_for(replaced, f"a new {name} process")


def keys(daemon):
    return daemon.status()["clients"][0]["keys"]


def wait_renegotiation(daemon):
    before = keys(daemon)
    wait_for(lambda: keys(daemon) > before, "a renegotiation")


def install(folder, build=None):
    folder.mkdir(exist_ok=True)
    for name in PROGRAMS:
        (folder / name).unlink(missing_ok=True)
        shutil.copy(Path(build) / name if build else program(name), folder / name)
    return Kind("penstock", str(folder / "penstock"), True)


def assert_unnoticed(stock):
    assert stock.count(READY) == 1 and stock.count("Peer Connection Initiated") == 1
    assert not stock.count("bad packet ID|Decrypt error|TLS Error")


def test_a_killed_or_paused_control_process_costs_no_packet(lab):
    tunnel = lab.tunnel(AS_SERVER, both="tls-crypt keys/shared.key", client="reneg-sec 3")
    server, client = tunnel.server, tunnel.client
    with UdpStream(client.host, server.host, SERVER_INNER) as up, \
            UdpStream(server.host, client.host, client.address()) as down:
        server.kill_child("control", signal.SIGSTOP)
        up.wait_more(50)
        server.kill_child("control")
        wait_replaced(server, "control")
        wait_renegotiation(server)
        up.wait_more()
    up.assert_perfect()
    down.assert_perfect()
    assert_unnoticed(client)


def test_keys_expire_if_control_never_returns(lab):
    tunnel = lab.tunnel(AS_SERVER, client="reneg-sec 0",
                        server="reneg-sec 1 1\nhand-window 2\ntran-window 1")
    tunnel.server.kill_child("control", signal.SIGSTOP)
    assert ping(tunnel.client.host, SERVER_INNER)
    with UdpStream(tunnel.client.host, tunnel.server.host, SERVER_INNER, rate=20, drain=0):
        wait_for(lambda: tunnel.server.drops("unknown_key"), "the key to expire")
    tunnel.server.kill_child("control", signal.SIGCONT)


def test_a_new_dataplane_refuses_what_the_old_one_delivered(lab, roles):
    tunnel = lab.tunnel(roles, routed=True)
    ours, stock = tunnel.penstock, tunnel.stock
    side = "eth0" if ours is tunnel.server else "eth1"
    wait_reachable(tunnel.client.host, SERVER_INNER)
    with UdpStream(stock.host, ours.host, ours.address(), drain=0.2) as stream:
        with Capture(tunnel.router, side) as capture:
            stream.wait_more(30)
        delivered = [one for one in capture.datagrams(outgoing=True) if one.is_data][:20]
        ours.kill_child("dataplane", signal.SIGSEGV if roles.server.is_penstock else signal.SIGKILL)
        wait_replaced(ours, "dataplane")
        inject(tunnel.router, *delivered, device=side)
        wait_for(lambda: ours.drops("replay") == 20, "the replays to be dropped")
        stream.wait_more()
    assert stream.duplicated == 0
    wait_reachable(tunnel.client.host, SERVER_INNER)
    tunnel.check()
    assert keys(ours) == 2
    assert_unnoticed(stock)


@pytest.mark.parametrize("event", ["crash", "upgrade"])
def test_a_static_key_goes_on_without_repeating_itself(lab, event):
    host, peer_host = lab.pair()
    ours = lab.daemon(PENSTOCK, host,
                      STATIC_KEY + "ifconfig 10.8.0.1 10.8.0.2\nsecret keys/shared.key 0")
    stock = lab.daemon(STOCK, peer_host, STATIC_KEY + "ifconfig 10.8.0.2 10.8.0.1\n"
                       "secret keys/shared.key 1\nremote 192.0.2.1")
    wait_reachable(peer_host, SERVER_INNER)
    with Capture(peer_host) as capture:
        assert ping(peer_host, SERVER_INNER, 5)
    for count in (1, 2):
        if event == "crash":
            ours.kill_child("dataplane")
            wait_replaced(ours, "dataplane", count)
        else:
            ours.ctl("upgrade")
        inject(peer_host, *capture.datagrams(outgoing=True)[:5])
        wait_for(lambda: ours.drops("replay") == 5 * count, "the replays to be dropped")
        assert ping(peer_host, SERVER_INNER)
    assert not stock.count("bad packet ID")


def test_a_tcp_client_reconnects_after_a_dataplane_crash(lab):
    tunnel = lab.tunnel(AS_SERVER, both="proto tcp")
    tunnel.server.kill_child("dataplane")
    tunnel.client.wait_ready(2)
    tunnel.check(fast=False)


def test_a_crash_loop_backs_off_and_is_reported(lab):
    tunnel = lab.tunnel(AS_SERVER)
    server = tunnel.server
    for count in range(1, 5):
        server.kill_child("dataplane")
        wait_replaced(server, "dataplane", count)
    delays = [int(server.wait_log(r"crash loop: .* next try in (\d+) ms", n)[1]) for n in (1, 2)]
    assert delays == [200, 400]
    assert "dataplane process has been replaced 4 time(s)" in server.ctl("status").stdout
    wait_reachable(tunnel.client.host, SERVER_INNER)


def test_reload_applies_a_new_certificate_and_pushes_with_no_loss(lab):
    host, (first_host, second_host) = lab.switched(2)
    server = lab.server(PENSTOCK, host)
    first = lab.client(STOCK, first_host)
    with UdpStream(first_host, host, SERVER_INNER) as stream:
        stream.wait_more()
        lab.keys.issue("server", "server", common_name="renewed")
        with server.config_file.open("a") as file:
            file.write('push "route 10.50.0.0 255.255.0.0"\n')
        server.ctl("reload")
        # The new configuration is also the one that a replacement starts from.
        server.kill_child("control")
        wait_replaced(server, "control")
        lab.client(STOCK, second_host, "verify-x509-name renewed name", identity="client2")
    stream.assert_perfect()
    assert "10.50.0.0/16" in second_host.routes()
    assert_unnoticed(first)


def test_a_bad_reload_changes_nothing_and_says_why(lab):
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host)
    good = server.config_file.read_text() + 'push "route 10.50.0.0 255.255.0.0"\n'
    for text, reason in [(good + "prot udp\n", "unknown directive"),
                         (good + "port 1195\n", "port needs a restart"),
                         (good.replace("server.key", "client1.key"), "match")]:
        server.config_file.write_text(text)
        result = server.ctl("reload", check=False)
        assert result.returncode == 1 and reason in result.stderr
    lab.client(STOCK, client_host)
    wait_reachable(client_host, SERVER_INNER)
    assert "10.50.0.0/16" not in client_host.routes()


def test_upgrade_moves_to_new_programs_without_a_reconnect(lab, roles):
    installed = install(lab.directory / "bin", os.environ.get("PENSTOCK_EARLIER_BUILD"))
    lab.write("note", '#!/bin/sh\necho "$script_type $dev" >> notes\n', 0o755)
    scripts = "script-security 2\nup ./note\ndown ./note\n"
    serving = roles.server.is_penstock
    tunnel = lab.tunnel(Roles(installed, STOCK) if serving else Roles(STOCK, installed),
                        routed=True, both="tls-crypt keys/shared.key",
                        server='push "redirect-gateway def1"\n' + scripts * serving,
                        client="reneg-sec 4\n" + scripts * (not serving))
    ours, stock = tunnel.penstock, tunnel.stock
    wait_reachable(tunnel.client.host, SERVER_INNER)
    install(lab.directory / "bin")
    with UdpStream(ours.host, stock.host, stock.address(), drain=0.5) as stream:
        stream.wait_more()
        before = ours.status()
        assert "Upgraded" in ours.ctl("upgrade").stdout
        stream.wait_more()
    assert stream.duplicated == 0
    for pid in [ours.pid, *ours.children().values()]:
        assert not os.readlink(f"/proc/{pid}/exe").endswith("(deleted)")
    after = ours.status()
    assert after["started"] == before["started"]
    assert after["clients"][0]["sent"]["packets"] > before["clients"][0]["sent"]["packets"]
    tunnel.check()
    wait_renegotiation(ours)
    assert_unnoticed(stock)
    assert ours.stop() == 0
    assert (lab.directory / "notes").read_text() == "up tun0\ndown tun0\n"
    assert len(ours.host.routes()) == 2 and "xdp" not in ours.host.ip_json("link show eth0")[0]


@pytest.mark.parametrize("ends", [("udp", "udp"), ("tcp-server", "tcp-client")], ids=["udp", "tcp"])
def test_what_waits_during_an_upgrade_is_delivered(lab, roles, ends):
    tunnel = lab.tunnel(roles, *(f"proto {end}" for end in ends), both="rcvbuf 2000000")
    ours, stock = tunnel.penstock, tunnel.stock
    wait_reachable(tunnel.client.host, SERVER_INNER)
    with UdpStream(ours.host, stock.host, stock.address(), rate=500) as out, \
            UdpStream(stock.host, ours.host, ours.address(), rate=500) as back:
        for _ in range(3):
            out.wait_more(200)
            ours.ctl("upgrade")
        back.wait_more()
    assert not any(ours.drops(why) for why in ("socket", "host", "unknown_peer", "unknown_key"))
    assert out.duplicated == back.duplicated == 0


def test_upgrade_keeps_tcp_connections(lab, roles):
    tunnel = lab.tunnel(roles, both="proto tcp")
    wait_reachable(tunnel.client.host, SERVER_INNER)
    with UdpStream(tunnel.client.host, tunnel.server.host, SERVER_INNER, rate=2000, size=1200,
                   drain=0.2) as stream:
        stream.wait_more()
        tunnel.penstock.ctl("upgrade")
        stream.wait_more()
    transfer(tunnel.client.host, tunnel.server.host, SERVER_INNER, 200_000)
    assert_unnoticed(tunnel.stock)


def test_names_in_the_configuration_are_not_looked_up_again_in_an_upgrade(lab):
    hosts, services = lab.write("hosts", "10.8.0.1 here\n"), lab.write("services", "vpn 1300/udp\n")
    host, peer_host = lab.pair()
    both = STATIC_KEY + "secret keys/shared.key\n"
    ours = lab.daemon(PENSTOCK, host, both + "ifconfig here 10.8.0.2\nport vpn",
                      mounts={"/etc/hosts": hosts, "/etc/services": services})
    lab.daemon(STOCK, peer_host, both + "ifconfig 10.8.0.2 10.8.0.1\nremote 192.0.2.1 1300")
    wait_reachable(peer_host, SERVER_INNER)
    hosts.write_text("")
    services.write_text("")
    ours.ctl("upgrade")
    wait_reachable(peer_host, SERVER_INNER)


def test_a_broken_install_is_refused_and_the_old_programs_still_recover(lab):
    folder = lab.directory / "bin"
    tunnel = lab.tunnel(Roles(install(folder), STOCK))
    server, children = tunnel.server, tunnel.server.children()
    (folder / "penstock-control").unlink()
    lab.write("bin/penstock-control", "#!/bin/sh\nexit 127\n", 0o755)
    # Stands in for a later version, by changing the version number of the state that it is given.
    lab.write("later", f"""
        #!/bin/sh
        printf x | dd of=/proc/self/fd/$PENSTOCK_HANDOVER bs=1 seek=8 conv=notrunc status=none
        exec {program("penstock")}
    """, 0o755)
    # Likewise for the hooks process's channel. A field that comes again replaces the first.
    lab.write("other-hooks", f"""
        #!/bin/sh
        printf '\\030x' >>/proc/self/fd/$PENSTOCK_HANDOVER
        exec {program("penstock")}
    """, 0o755)
    for arguments, reason in [([], "penstock-control does not run"),
                              (["other-hooks"], "cannot talk to the running penstock-hooks"),
                              (["/bin/true"], "not Penstock"),
                              (["later"], "cannot read this version's state")]:
        result = server.ctl("upgrade", *arguments, check=False)
        assert result.returncode == 1 and reason in result.stderr
    # A server needs it even with no script, since a reload may bring the first.
    install(lab.directory / "partial")
    (lab.directory / "partial/penstock-hooks").unlink()
    result = server.ctl("upgrade", "partial/penstock", check=False)
    assert result.returncode == 1 and "penstock-hooks" in result.stderr
    assert server.children() == children
    server.kill_child("control")
    wait_replaced(server, "control")
    tunnel.check()


def test_an_upgrade_whose_dataplane_does_not_export_takes_the_crash_path(lab):
    tunnel = lab.tunnel(AS_SERVER)
    server = tunnel.server
    wait_reachable(tunnel.client.host, SERVER_INNER)
    stuck = server.kill_child("dataplane", signal.SIGSTOP)
    server.deaths_expected += 1
    upgrade = lab.start(server.host, program("penstockctl"), "--pid", server.pid, "upgrade")
    server.wait_log("Upgrading to")
    wait_for(lambda: "control" not in server.children(), "the export to be asked for")
    os.kill(stuck, signal.SIGKILL)
    assert upgrade.wait() == 0 and server.count("did not export its keys")
    wait_reachable(tunnel.client.host, SERVER_INNER)
    # A renegotiation that ends before the new dataplane is up is followed by another.
    assert keys(server) in (2, 3)
    assert_unnoticed(tunnel.client)


def test_a_full_disk_loses_only_log_lines_and_says_so_afterwards(lab):
    host, (first_host, second_host) = lab.switched(2)
    (lab.directory / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=64k tmpfs disk && echo "old,10.8.0.9," > disk/pool && exec "$@"'
    server = lab.server(PENSTOCK, host, "log disk/log\nifconfig-pool-persist disk/pool 1",
                        prefix=["sh", "-c", mount, "sh"], wait=False)
    disk = Path(f"/proc/{server.pid}/cwd/disk")
    server.log_files.append(disk / "log")
    server.wait_ready()
    with (disk / "log").open("a") as log:
        log.write("\n" * (-log.tell() % 4096))
    host.run("dd", "if=/dev/zero", f"of={disk}/filler", check=False)
    lab.client(STOCK, first_host)
    wait_reachable(first_host, SERVER_INNER)
    time.sleep(1.2)  # one period of the pool file
    assert "old,10.8.0.9" in (disk / "pool").read_text()
    (disk / "filler").unlink()
    lab.client(STOCK, second_host, identity="client2")
    server.wait_log(r"\d+ log lines were lost: No space left on device")
    wait_for(lambda: "client1," in (disk / "pool").read_text(), "the pool file to be written")


def test_a_supervisor_without_descriptors_keeps_tunnels_and_recovers(lab):
    tunnel = lab.tunnel(AS_SERVER)
    server = tunnel.server
    wait_reachable(tunnel.client.host, SERVER_INNER)
    limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (4, limits[1]))
    server.kill_child("control")
    server.wait_log("Cannot start penstock-control: Too many open files")
    assert ping(tunnel.client.host, SERVER_INNER)
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
    wait_replaced(server, "control")
    assert_unnoticed(tunnel.client)


def echo_gaps(senders, echo, action):
    """Echoes through every tunnel around `action`, and returns each one's longest silence."""
    last = dict.fromkeys(senders, 0.0)
    gaps = dict.fromkeys(senders, 0.0)
    done, finished = None, float("inf")
    deadline = time.monotonic() + 60
    while min(last.values()) < finished:
        assert time.monotonic() < deadline, f"{sum(t < finished for t in last.values())} are silent"
        for sender in senders:
            sender.send(b"?")
        pause = time.monotonic() + 0.02
        while (now := time.monotonic()) < pause:
            for ready in select.select([echo, *senders], [], [], pause - now)[0]:
                data, source = ready.recvfrom(16)
                if ready is echo:
                    echo.sendto(data, source)
                    continue
                gaps[ready] = max(gaps[ready], now - last[ready]) if done else 0.0
                last[ready] = now
        if not done and min(last.values()):
            done = action()
        elif done and finished == float("inf") and done():
            finished = time.monotonic() + 0.1
    return sorted(gaps.values())


def test_a_crowd_comes_through_an_upgrade_and_a_crash(lab):
    """PENSTOCK_CROWD=100 with `pytest -s` gives the figures in the manual."""
    count = int(os.environ.get("PENSTOCK_CROWD", 4))
    host, client_host = lab.pair()
    client_host.sysctl("net.ipv4.conf.all.rp_filter", 0)
    client_host.sysctl("net.ipv4.conf.default.rp_filter", 0)
    server = lab.server(PENSTOCK, host, "duplicate-cn\nconnect-freq-initial 1000 1")
    clients = [lab.client(STOCK, client_host, f"dev tun{number}") for number in range(count)]
    time.sleep(float(os.environ.get("PENSTOCK_CROWD_AGE", 0)))

    def upgrade():
        tool = lab.start(host, program("penstockctl"), "--pid", server.pid, "upgrade")
        return lambda: not tool.running

    def crash():
        server.kill_child("dataplane")
        return lambda: server.count("Replacing penstock-dataplane")

    with contextlib.ExitStack() as stack:
        echo, *senders = [stack.enter_context(owner.socket(kind=socket.SOCK_DGRAM))
                          for owner in [host] + [client_host] * count]
        echo.bind((SERVER_INNER, 7))
        for sender, client in zip(senders, clients):
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, client.device.encode())
            sender.connect((SERVER_INNER, 7))
        for action, expected_keys in ((upgrade, 1), (crash, 2)):
            gaps = echo_gaps(senders, echo, action)
            print(f"{action.__name__}: median {gaps[count // 2]:.2f} s, longest {gaps[-1]:.2f} s")
            assert [one["keys"] for one in server.status()["clients"]] == [expected_keys] * count
    for client in clients:
        assert_unnoticed(client)
