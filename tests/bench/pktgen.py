"""Runs the scripts in load/pktgen with a real Pktgen, on two gateways in namespaces."""

import csv
import os
import pty
import subprocess
from pathlib import Path

from harness import PENSTOCK, SERVER_INNER, Host, Lab, Tunnel, link, wait_reachable

from .generator import GENERATOR_CPU
from .results import Bench

SCRIPTS = Path(__file__).resolve().parents[2] / "load" / "pktgen"

# What gateway A, the client, and gateway B, the server, add to their files.
BOTH = "data-ciphers AES-256-GCM\ntun-mtu 1420\n"
ROUTES = 'push "route 172.16.2.0 255.255.255.0"\nroute 172.16.1.0 255.255.255.0 10.8.0.2\n'
WAYS = {
    "TUN": ("", "client-config-dir ccd"),
    "TAP": ("dev tap", "dev tap"),
    "bypass": ("bypass lan0 172.16.1.0/24", "client-config-dir ccd\nbypass lan0 172.16.2.0/24"),
}


def _gateways(lab: Lab, way: str) -> tuple[Host, Tunnel]:
    b, a = lab.pair()
    tester = lab.host("pktgen")
    tester.sysctl("net.ipv6.conf.default.disable_ipv6", 1)
    for number, gateway in enumerate((a, b), 1):
        gateway.sysctl("net.ipv6.conf.default.disable_ipv6", 1)
        link(gateway, f"172.16.{number}.1/24", tester, "", a_name="lan0", b_name=f"eth{number}")
        gateway.ip(f"neighbour add 172.16.{number}.2 lladdr {tester.mac(f'eth{number}')} dev lan0")
        gateway.forward()
    lab.write("ccd/client1", "iroute 172.16.1.0 255.255.255.0\n")
    tunnel = Tunnel(lab.server(PENSTOCK, b, BOTH + ROUTES + WAYS[way][1]),
                    lab.client(PENSTOCK, a, BOTH + WAYS[way][0]))
    wait_reachable(a, SERVER_INNER)
    return tester, tunnel


def _run(lab: Lab, path: str, tester: Host, gateway: Host, script: str,
         **settings: str) -> list[dict[str, str]]:
    results = lab.directory / "pktgen.csv"
    settings |= {"OUTPUT": str(results), "NEXT_MAC": gateway.mac("lan0"), "SECONDS": "1"}
    command = [path, "--lcores", f"(0-1)@{GENERATOR_CPU}", "--no-pci", "--no-huge", "-m", "4096",
               "--no-shconf", "--no-telemetry", "--vdev=net_af_packet0,iface=eth1",
               "--vdev=net_af_packet1,iface=eth2,framecnt=8192", "--", "-m", "1.[0-1]",
               "-f", str(SCRIPTS / script)]
    terminal = pty.openpty()  # it wants one
    try:
        with tester.entered():
            done = subprocess.run(
                command, cwd=lab.directory, stdin=terminal[1], capture_output=True, timeout=90,
                env=os.environ | {f"PENSTOCK_{name}": value for name, value in settings.items()})
    finally:
        for end in terminal:
            os.close(end)
    assert results.exists(), f"Pktgen ran no script: {(done.stdout + done.stderr)[-800:]!r}"
    rows = list(csv.DictReader(results.read_text().splitlines()))
    results.unlink()
    assert rows, f"Pktgen measured nothing: {(done.stdout + done.stderr)[-800:]!r}"
    return rows


def pktgen(bench: Bench, lab: Lab) -> None:
    """a short sweep and RFC 2544 search by Pktgen, through TUN, TAP and `bypass`, on veth"""
    if not bench.pktgen:
        bench.note("Skipped Pktgen: give its path with --pktgen.")
        return
    for way in WAYS:
        tester, tunnel = _gateways(lab, way)
        ends = (lab, bench.pktgen, tester, tunnel.client.host)
        with tunnel.fast_path(slow=20, control=100):
            for row in _run(*ends, "sweep.lua", SIZES="64 imix", MAX_PERCENT="2"):
                assert float(row["delivered_mpps"]), f"nothing came through {way}"
                bench.add(f"Pktgen, frames of {row['frame']}, delivered", f"Penstock, {way}",
                          "Mpps", float(row["delivered_mpps"]))
            for row in _run(*ends, "rfc2544.lua", SIZES="1438", MAX_PERCENT="2", STEPS="3"):
                bench.add(f"Pktgen, frames of {row['frame']}, with no loss", f"Penstock, {way}",
                          "Mpps", float(row["no_loss_mpps"]))
        tunnel.client.stop()
        tunnel.server.stop()
