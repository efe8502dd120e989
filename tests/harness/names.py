"""For scenarios about pushed name servers."""

import socket
import threading

from .daemon import Daemon
from .lab import Lab
from .network import Host
from .scripts import SCRIPTS

NOTE = r"""
    #!/bin/sh
    echo $script_type $dev $(id -u) $(env | grep '^dns_\|^foreign_' | sort) >> calls
"""
NOTING = f"{SCRIPTS}dns-updown note\n"


def pushes(*options: str) -> str:
    return "".join(f'push "{option}"\n' for option in options)


def write_note(lab: Lab) -> None:
    lab.write("note", NOTE, 0o755)
    lab.write("calls", "", 0o666)


def in_effect(text: str) -> list[str]:
    """The lines of a resolv.conf that a resolver heeds."""
    return [line.rstrip() for line in text.splitlines() if line and not line.startswith("#")]


def look_up(daemon: Daemon, name: str) -> str:
    """The IPv4 address that a program beside the daemon gets, or ""."""
    found = daemon.host.run("nsenter", f"--target={daemon.pid}", "--mount", "getent", "ahostsv4",
                            name, check=False)
    return found.stdout.partition(" ")[0]


class NameServer:
    """For the length of a `with` block, gives `answer` for any name, and lists those in `asked`."""

    def __init__(self, host: Host, address: str, answer: str, port: int = 53) -> None:
        self.asked: list[str] = []
        self._answer = socket.inet_aton(answer)
        self._socket = host.socket(kind=socket.SOCK_DGRAM)
        self._socket.bind((address, port))
        self._socket.settimeout(0.05)
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._serve)

    def _reply(self, query: bytes) -> bytes:
        labels = []
        at = 12
        while query[at]:
            labels.append(query[at + 1:at + 1 + query[at]])
            at += 1 + query[at]
        self.asked.append(b".".join(labels).decode())
        is_ipv4 = query[at + 1:at + 3] == b"\0\1"
        return (query[:2] + bytes.fromhex(f"8180 0001 000{is_ipv4:d} 0000 0000") + query[12:at + 5]
                + (bytes.fromhex("c00c 0001 0001 00000000 0004") + self._answer) * is_ipv4)

    def _serve(self) -> None:
        while not self._ending.is_set():
            try:
                query, sender = self._socket.recvfrom(1500)
                self._socket.sendto(self._reply(query), sender)
            except TimeoutError:
                continue

    def __enter__(self) -> "NameServer":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ending.set()
        self._thread.join()
        self._socket.close()
