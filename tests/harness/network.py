"""Hosts, which are network namespaces, and the links between them."""

import contextlib
import ctypes
import functools
import itertools
import json
import os
import socket
import subprocess
from pathlib import Path
from typing import Any, Iterator, Optional

CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)
_serial = itertools.count()


def _set_namespace(fd: int) -> None:
    if _libc.setns(fd, CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "setns")


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Host:
    """A network namespace. Make them with Lab.host(), which also removes them."""

    def __init__(self, name: str, directory: Path) -> None:
        self.name = name
        self.directory = directory
        self.namespace = f"penstock-{os.getpid()}-{next(_serial)}-{name}"
        self.path = Path("/run/netns") / self.namespace
        # Datagrams that the harness itself sent or received here, which are not the tunnel's.
        self.own_datagrams = 0
        subprocess.run(["ip", "netns", "add", self.namespace], check=True)
        self.ip("link set lo up")
        self.sysctl("net.ipv6.conf.default.accept_dad", 0)
        self.sysctl("net.ipv6.conf.default.router_solicitations", 0)
        # A new namespace copies the machine's IPv4 settings, which differ from one to the next.
        for setting in ("ip_forward", "conf.all.rp_filter", "conf.default.rp_filter"):
            self.sysctl(f"net.ipv4.{setting}", 0)

    @property
    def resolver_file(self) -> Path:
        """What this host's daemons see as /etc/resolv.conf."""
        return self.directory / f"{self.name}.resolv.conf"

    @functools.cached_property
    def own_mounts(self) -> Path:
        """A table of mounts that keeps daemons from the machine's resolver: from its file, and from
        the sockets in /run. Only /run/penstock stays shared, for penstockctl."""
        run = self.directory / f"{self.name}.run"
        for folder in (Path("/run/penstock"), run / "penstock"):
            folder.mkdir(0o755, parents=True, exist_ok=True)
        target = Path("/etc/resolv.conf").resolve()
        if target.is_relative_to("/run"):
            stand_in = run / target.relative_to("/run")
            stand_in.parent.mkdir(parents=True, exist_ok=True)
            stand_in.touch()
        if not self.resolver_file.exists():
            self.resolver_file.write_text("nameserver 127.0.0.1\n")
        table = self.directory / f"{self.name}.fstab"
        table.write_text(f"/run/penstock {run}/penstock none bind\n{run} /run none rbind\n"
                         f"{self.resolver_file} {target} none bind\n")
        return table

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Moves the calling thread here. Sockets and processes made meanwhile stay here."""
        with open("/proc/thread-self/ns/net") as home, open(self.path) as here:
            _set_namespace(here.fileno())
            try:
                yield
            finally:
                _set_namespace(home.fileno())

    def run(self, *command: object, check: bool = True, input: Optional[str] = None,
            timeout: float = 60) -> "subprocess.CompletedProcess[str]":
        """Runs a command to its end, with no shell. A lone string is split at spaces."""
        words = str(command[0]).split() if len(command) == 1 else [str(word) for word in command]
        with self.entered():
            done = subprocess.run(words, cwd=self.directory, input=input or "", timeout=timeout,
                                  capture_output=True, text=True, errors="replace")
        assert not check or done.returncode == 0, \
            f"{self.name}: {' '.join(words)}: status {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def ip(self, *commands: str) -> str:
        """Runs `ip` commands, such as "route add default via 192.0.2.1"."""
        return self.run("ip -batch -", input="\n".join(commands) + "\n").stdout

    def ip_json(self, command: str) -> Any:
        return json.loads(self.run(f"ip -json {command}").stdout or "[]")

    def nft(self, rules: str) -> None:
        self.run("nft -f -", input=rules + "\n")

    def sysctl(self, name: str, value: object) -> None:
        with self.entered():
            Path("/proc/sys", name.replace(".", "/")).write_text(str(value))

    def socket(self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM,
               protocol: int = 0) -> socket.socket:
        with self.entered():
            return socket.socket(family, kind, protocol)

    def forward(self) -> None:
        """Makes this host a router."""
        self.sysctl("net.ipv4.ip_forward", 1)
        self.sysctl("net.ipv6.conf.all.forwarding", 1)

    def drop_forwarded(self, match: Optional[str]) -> None:
        """On a router: drops what an nftables expression matches, in place of any earlier one.

        "" drops everything, None nothing, and "numgen random mod 100 < 20" a fifth.
        """
        rule = "" if match is None else f"{match} counter drop;"
        self.nft("table inet harness\ndelete table inet harness\ntable inet harness { chain drops {"
                 f" type filter hook forward priority 0; {rule} }}; }}")

    def bridge(self, name: str, *ports: str, addresses: str = "") -> None:
        self.ip(f"link add {name} up type bridge forward_delay 0 mcast_snooping 0",
                *(f"link set {port} master {name} up" for port in ports),
                *(f"address add {address} dev {name}" for address in addresses.split()))

    def devices(self) -> list[str]:
        return [device["ifname"] for device in self.ip_json("link show")]

    def mac(self, device: str = "eth0") -> str:
        return str(self.ip_json(f"link show {device}")[0]["address"])

    def addresses(self, device: str, version: int = 4) -> list[str]:
        """The device's global addresses, without prefix lengths. Empty if it does not exist."""
        return [address["local"] for entry in self.ip_json(f"-{version} address show")
                if entry["ifname"] == device
                for address in entry["addr_info"] if address["scope"] == "global"]

    def routes(self, version: int = 4) -> dict[str, dict[str, Any]]:
        """The main table, by destination as `ip route` spells it."""
        return {route["dst"]: route for route in self.ip_json(f"-{version} route show")}

    def listens(self, port: int, protocol: str = "tcp") -> bool:
        return bool(self.run(f"ss -Hln --{protocol} sport = :{port}").stdout)

    def udp_datagrams(self) -> int:
        """What the kernel's UDP sockets have sent and received, other than the harness's own."""
        with self.entered():
            lines = Path("/proc/thread-self/net/snmp").read_text().splitlines()
            lines6 = Path("/proc/thread-self/net/snmp6").read_text().splitlines()
        names, values = (line.split() for line in lines if line.startswith("Udp:"))
        counters = dict(zip(names, values)) | dict(line.split() for line in lines6)
        return sum(int(counters[prefix + way]) for prefix in ("", "Udp6")
                   for way in ("InDatagrams", "OutDatagrams")) - self.own_datagrams

    def pids(self) -> list[int]:
        """The processes in this namespace."""
        listed = subprocess.run(["ip", "netns", "pids", self.namespace], capture_output=True)
        return [pid for pid in map(int, listed.stdout.split()) if pid != os.getpid()]

    def delete(self) -> None:
        subprocess.run(["ip", "netns", "delete", self.namespace], check=False)


def link(a: Host, a_addresses: str, b: Host, b_addresses: str, *, a_name: str = "eth0",
         b_name: str = "eth0", mtu: int = 1500, queues: int = 1, offloads: bool = True) -> None:
    """Joins two hosts by a veth pair. Addresses are "192.0.2.1/24 2001:db8::1/64", or "".

    With offloads, as by default, a sender leaves its checksums unfinished and may send packets far
    above the MTU. Without, each frame is as it would be on a wire.
    """
    shape = f"mtu {mtu} numrxqueues {queues} numtxqueues {queues}"
    a.ip(f"link add {a_name} {shape} type veth peer name {b_name} {shape} netns {b.namespace}")
    for host, name, addresses in ((a, a_name, a_addresses), (b, b_name, b_addresses)):
        host.ip(*(f"address add {address} dev {name}" for address in addresses.split()),
                f"link set {name} up")
        if not offloads:
            host.run(f"ethtool -K {name} tx off tso off gso off")
