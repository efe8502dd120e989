"""Runs penstock-load and the other DPDK programs."""

import json
import os
import subprocess
from typing import Any, Sequence

from harness import Host, Lab, program
from harness.daemon import merge_config
from harness.lab import CLIENT_DEFAULTS

GENERATOR_CPU, SUBJECT_CPU = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))

WAN_HOST, LAN_GATEWAY, LAN_HOST = "192.0.2.2", "172.16.0.1", "172.16.0.2"
SOURCES = "198.18.0.0/18"
ROUTE_TO_SOURCES = f"route replace 198.18.0.0/15 via {WAN_HOST}"

# A server for the generator's clients, which all have one certificate. The group is named because
# it decides a handshake's cost, and would otherwise be the choice of the system's openssl.cnf.
CROWD = """
    server 10.8.0.0 255.255.0.0
    data-ciphers AES-256-GCM
    tls-groups X25519
    max-clients 65000
    duplicate-cn
    keepalive 20 600
    verb 1
"""


def eal(cpus: str, devices: Sequence[str]) -> list[str]:
    """DPDK's options for a program that touches no real NIC, hugepages or shared files."""
    return ["--lcores", cpus, "--no-pci", "--no-huge", "-m", "768", "--no-shconf", "--no-telemetry",
            "--single-file-segments", "--log-level", "warning",
            *(f"--vdev={device}" for device in devices)]


def memif(lab: Lab, name: str, number: int, role: str) -> str:
    return (f"net_memif{number},role={role},id={number},socket={lab.directory}/{name}.memif,"
            "socket-abstract=no")


class Generator:
    """Use it in a `with` block. Its first port is the WAN, and a second is the LAN."""

    def __init__(self, lab: Lab, host: Host, devices: Sequence[str],
                 sources: str = SOURCES, settings: str = "") -> None:
        config = lab.write(f"{host.namespace}.conf",
                           merge_config(CLIENT_DEFAULTS.format(identity="client1"),
                                        f"hand-window 120\ntls-groups X25519\n{settings}"))
        lan = ["--lan", f"{LAN_HOST},{LAN_GATEWAY}"] if len(devices) > 1 else []
        self._log = lab.directory / "load.out"
        with host.entered(), open(self._log, "w") as log:
            self._popen = subprocess.Popen(
                [str(program("penstock-load")), *eal(f"0@{GENERATOR_CPU}", devices), "--",
                 "--config", str(config), "--wan", f"{WAN_HOST},192.0.2.1", "--sources", sources,
                 *lan],
                cwd=lab.directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log,
                text=True, bufsize=1)

    @classmethod
    def on_memif(cls, lab: Lab, name: str, ports: int, settings: str = "") -> "Generator":
        # The rings hold a whole train, and this side copies nothing.
        return cls(lab, lab.host("load"),
                   [memif(lab, name, number, "client") + ",zero-copy=yes,rsize=11"
                    for number in range(ports)], settings=settings)

    @classmethod
    def on_veth(cls, lab: Lab, host: Host, sources: str = SOURCES) -> "Generator":
        """Takes over eth0 and its address, from a host whose kernel then keeps quiet."""
        host.ip("address flush dev eth0")
        return cls(lab, host, ["net_af_packet0,iface=eth0,framecnt=8192"], sources)

    def tell(self, command: str) -> None:
        assert self._popen.stdin
        self._popen.stdin.write(command + "\n")

    def answer(self) -> Any:
        assert self._popen.stdout
        line = "\n"
        while line and not line.startswith("{"):
            line = self._popen.stdout.readline()
        assert line, f"penstock-load ended: {self._log.read_text()[-1000:]}"
        answer = json.loads(line)
        assert not answer.get("wrong"), f"packets came back wrong: {answer}"
        return answer

    def ask(self, command: str) -> Any:
        self.tell(command)
        return self.answer()

    def connect(self, clients: int, parallel: int = 64) -> float:
        """Brings the number of clients up to this, and returns the seconds that it took."""
        answer = self.ask(f"connect clients={clients} parallel={parallel} seconds=240")
        assert answer["connected"] == clients, f"{answer}: {self._log.read_text()[-500:]}"
        return float(answer["seconds"])

    def __enter__(self) -> "Generator":
        return self

    def __exit__(self, *exception: object) -> None:
        self._popen.kill()
        self._popen.communicate()
