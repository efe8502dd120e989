"""metrics, top and capture."""

import contextlib
import os
import pty
import re
import select
import shutil
import signal
import subprocess
from pathlib import Path

from harness import (NO_DETOUR, PENSTOCK, SERVER_INNER, STOCK, Capture, Roles, Tunnel, UdpStream,
                     inject, ping, program, wait_for)
from harness.guest import CACHE

AS_SERVER = Roles(PENSTOCK, STOCK)


def connect(host):
    connection = host.socket()
    connection.settimeout(30)
    connection.connect(("127.0.0.1", 9176))
    return connection


def http(host, request=b"GET /metrics HTTP/1.1\r\nHost: vpn\r\n\r\n"):
    with connect(host) as connection:
        connection.sendall(request)
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    return int(head.split()[1]), body.decode()


def series(page):
    return {name: float(value) for name, value in re.findall(r"^penstock_(\S+) (\S+)$", page, re.M)}


def test_metrics(lab):
    tunnel = lab.tunnel(AS_SERVER, "metrics 127.0.0.1 9176", "reneg-sec 2")
    server, client = tunnel.server, tunnel.client
    tunnel.lease()
    before = series(http(server.host)[1])
    with Capture(client.host) as capture:
        assert (pinged := ping(client.host, SERVER_INNER, 22, size=1000))  # two may be samples
    inject(client.host, [packet for packet in capture.datagrams(True) if packet.is_data][-1])
    wait_for(lambda: server.drops("replay") and server.status()["rekeys"], "a drop and a rekey")
    status, page = http(server.host)
    server.host.run(shutil.which("promtool") or CACHE / "promtool", "check", "metrics", input=page)
    after = series(page)
    for direction in ("received", "sent"):
        grown = {unit: after[name] - before[name] for unit in ("packets", "bytes")
                 for name in [f'{direction}_{unit}_total{{way="fast"}}']}
        assert 20 <= grown["packets"] < pinged.requests + 20
        assert 21_000 < grown["bytes"] < (pinged.requests + 4) * 1100
    assert (status, after['drops_total{reason="replay"}'], after["handshakes_total"]) == (200, 1, 1)
    assert after["rekeys_total"] and after['core_busy_seconds_total{core="0"}']
    assert after["clients"] == after['clients_by_path{path="af_xdp"}'] == 1
    assert "client1" not in page and series(server.ctl("metrics").stdout).keys() == after.keys()


def test_metrics_server_is_unprivileged_and_outlasts_bad_callers(lab):
    host = lab.host("server")
    server = lab.server(PENSTOCK, host, "metrics 127.0.0.1 9176")
    assert http(host)[0] == 200
    process = Path(f"/proc/{server.children()['penstockctl']}/status").read_text()
    assert not re.search(r"^Uid:\s+0\s", process, re.M)
    assert re.search(r"CapEff:\s+0+$", process, re.M)
    assert http(host, b"GET / HTTP/1.0\r\n\r\n")[0] == 404
    assert http(host, b"POST /metrics HTTP/1.0\r\nContent-Length: 0\r\n\r\n")[0] >= 400
    assert http(host, b"\x00\xff nonsense\r\n\r\n")[0] == 400
    assert http(host, b"HEAD /metrics HTTP/1.0\r\n\r\n") == (200, "")
    silent = [connect(host) for _ in range(280)]  # more than it will hold
    for connection in silent[:100]:
        connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        connection.close()
    assert http(host)[0] == 200
    server.deaths_expected += 1
    os.kill(server.children()["penstockctl"], signal.SIGKILL)
    server.wait_log("ended unexpectedly")
    assert http(host)[0] == 200
    second = lab.server(PENSTOCK, host, "port 1195\nmetrics 127.0.0.1 9176", wait=False)
    assert second.wait() == 1 and second.count("metrics: cannot listen on 127.0.0.1:9176")
    server.stop()
    assert not host.listens(9176)


def test_slow_callers_cannot_hold_the_metrics_server(lab):
    host = lab.host("server")
    lab.server(PENSTOCK, host, "metrics 127.0.0.1 9176")
    assert http(host)[0] == 200
    with contextlib.ExitStack() as stack:
        oldest = stack.enter_context(host.socket())
        oldest.bind(("127.0.0.2", 0))
        oldest.connect(("127.0.0.1", 9176))
        oldest.send(b"GET /metrics HTTP/1.0\r\n")
        slow = []
        for number in range(600):
            slow.append(stack.enter_context(connect(host)))
            slow[-1].send(b"GET /metrics HTTP/1.0\r\n")
            if number % 40 == 0:  # which also keeps the kernel's queue from overflowing
                for connection in slow + [oldest]:
                    with contextlib.suppress(ConnectionError):
                        connection.send(b"X: y\r\n")
                assert http(host)[0] == 200
        oldest.sendall(b"\r\n")
        assert b" 200 " in oldest.recv(100)


def test_metrics_server_hangs_up_on_an_endless_line(lab):
    host = lab.host("server")
    lab.server(PENSTOCK, host, "metrics 127.0.0.1 9176")
    assert http(host)[0] == 200
    with connect(host) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(b"GET /metrics HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" +
                           b"0" * 40_000)
        assert connection.recv(1) == b""
    assert http(host)[0] == 200


def test_top(lab):
    server_host, client_host = lab.pair()
    lab.keys.issue("odd", common_name="eve\x1b[2Jdropper")
    tunnel = Tunnel(lab.server(PENSTOCK, server_host),
                    lab.client(STOCK, client_host, identity="odd"))
    with UdpStream(client_host, server_host, SERVER_INNER, size=1000) as stream:
        stream.wait_more()
        screen = tunnel.server.ctl("top", "--count", "1", "--interval", "0.5").stdout
    assert re.search(r"^eve.*dropper +192.0.2.2:\d+ +af_xdp +[\d.]+ [kM]bit/s", screen, re.M)
    assert re.search(r"^fast +[\d.]+ [kM]bit/s", screen, re.M) and re.search(r" 0 \[.*\d%", screen)
    assert "\x1b" not in screen

    ours, theirs = pty.openpty()
    with subprocess.Popen([program("penstockctl"), "--pid", str(tunnel.server.pid), "top"],
                          stdin=theirs, stdout=theirs) as top:
        shown = b""
        while b"CLIENT" not in shown and select.select([ours], [], [], 30)[0]:
            shown += os.read(ours, 4096)
        os.write(ours, b"q")
        assert top.wait(30) == 0 and b"CLIENT" in shown
    os.close(ours)
    os.close(theirs)


def start_capture(lab, daemon, *arguments):
    capture = lab.start(daemon.host, program("penstockctl"), "--pid", daemon.pid, "capture",
                        *arguments)
    capture.wait_log("capturing")
    return capture


def test_capture_inner_and_outer_packets(lab):
    lab.write("inner.pcapng", "an earlier file, which anybody may read")
    tunnel = lab.tunnel(AS_SERVER, "dataplane-cores 0,0")
    server, client = tunnel.server, tunnel.client
    inner = start_capture(lab, server, "-w", "inner.pcapng", "icmp", "and", "greater 100")
    outer = start_capture(lab, server, "--outer", "-w", "outer.pcapng", "-c", 4, "-s", 100,
                          "udp port 1194 and greater 500")
    assert "another of this kind" in server.ctl("capture", "-w", "second", check=False).stderr
    assert "syntax error" in server.ctl("capture", "-w", "bad", "tcp and", check=False).stderr
    tunnel.lease()
    with tunnel.fast_path():
        assert ping(client.host, SERVER_INNER, 8, size=20)
        client.host.run(f"ping -c 2 -i 0.05 -s 500 {SERVER_INNER}")
    assert outer.wait() == 0 and inner.stop(signal.SIGINT) == 0
    assert (lab.directory / "inner.pcapng").stat().st_mode & 0o077 == 0

    def read(name, *fields):
        options = [word for field in fields for word in ("-e", field)]
        return server.host.run("tshark", "-r", name, "-T", "fields", *options).stdout.splitlines()
    assert read("inner.pcapng", "frame.interface_name", "ip.src", "icmp.type", "ip.len",
                "icmp.checksum.status", "frame.packet_flags_direction") == \
        [f"tun0\t{client.address()}\t8\t528\t1\t0x00000001",
         f"tun0\t{SERVER_INNER}\t0\t528\t1\t0x00000002"] * 2
    assert read("outer.pcapng", "frame.interface_name", "ip.src", "frame.cap_len", "frame.len") == \
        ["eth0\t192.0.2.2\t100\t594", "eth0\t192.0.2.1\t100\t594"] * 2


def test_capture_into_a_pipe_and_a_reader_that_stalls(lab):
    tunnel = lab.tunnel(Roles(STOCK, PENSTOCK), env=NO_DETOUR)
    client = tunnel.client
    command = f"{program('penstockctl')} --pid {client.pid} capture icmp | tcpdump -n -c 2 -r -"
    piped = lab.start(client.host, "sh", "-c", command)
    piped.wait_log("capturing")
    assert ping(client.host, SERVER_INNER, 1)
    assert piped.wait() == 0 and piped.count("ICMP echo") == 2

    stalled = start_capture(lab, client, "-w", "/dev/null")
    stalled.signal(signal.SIGSTOP)
    tunnel.check(6_000_000)
    stalled.signal(signal.SIGCONT)
    assert stalled.stop() == 0 and stalled.count(r"[1-9]\d* missed")
    maps = Path(f"/proc/{client.children()['dataplane']}/maps")
    wait_for(lambda: "penstock-capture" not in maps.read_text(), "the rings to be released")
