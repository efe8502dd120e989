"""VPN daemons, stock or Penstock, and their configuration."""

import contextlib
import json
import os
import re
import signal
import subprocess
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Mapping, Optional, Sequence

from .network import Host
from .process import PATIENCE, Process, wait_for

READY = "Initialization Sequence Completed"
BEFORE_LEASE = 10  # packets
PORT_OPENING = "the port is not open yet"
# Those of OpenVPN's systemd units, for setpriv.
UNIT_CAPABILITIES = ("-all,+ipc_lock,+net_admin,+net_bind_service,+net_raw,+setgid,+setuid,"
                     "+setpcap,+sys_chroot,+dac_override,+audit_write")
CHILD_DIED = r"penstock-\w+.* ended unexpectedly.*"
SANITIZER_REPORT = r"(?:ERROR|WARNING): \w+Sanitizer.*|\S+: runtime error: .*"


def not_root(uid: int) -> list[str]:
    """A prefix that runs a daemon as that user, with a few of root's capabilities."""
    held = "+dac_override,+net_admin,+setuid,+setgid"
    return ["setpriv", f"--reuid={uid}", f"--inh-caps={held}", f"--ambient-caps={held}"]


def program(name: str) -> Path:
    """One of Penstock's programs, in $PENSTOCK_BUILD or else build/."""
    default = Path(__file__).resolve().parents[2] / "build"
    build = os.environ.get("PENSTOCK_BUILD", "stock")
    return (default if build == "stock" else Path(build).resolve()) / name


@dataclass(frozen=True)
class Kind:
    """Which program a daemon is. Kind("2.7", "/path/to/openvpn") is another stock version."""
    name: str
    path: str
    is_penstock: bool = False


NO_DETOUR = {"PENSTOCK_NO_DETOUR": "1"}  # the environment in which bulk too leaves by AF_XDP
STOCK = Kind("stock", os.environ.get("STOCK_OPENVPN", "openvpn"))
# PENSTOCK_BUILD=stock shows whether a scenario's expectations are true of OpenVPN itself.
PENSTOCK = (STOCK if os.environ.get("PENSTOCK_BUILD") == "stock"
            else Kind("penstock", str(program("penstock")), True))


@dataclass(frozen=True)
class Roles:
    server: Kind
    client: Kind


def merge_config(defaults: str, text: str) -> str:
    """A directive in `text` replaces the default of that name, and a line "-NAME" removes it."""
    lines = textwrap.dedent(text).strip("\n").splitlines()
    named = {line.split()[0].strip("-<>") for line in lines if line.strip()}
    kept = [line.strip() for line in defaults.splitlines()
            if line.strip() and line.split()[0] not in named]
    return "\n".join(kept + [line for line in lines if not re.fullmatch(r"\s*-\w\S*", line)]) + "\n"


class Daemon(Process):
    """Start them with Lab.server(), Lab.client() or Lab.daemon()."""

    def __init__(self, kind: Kind, host: Host, name: str, config: str, *, args: Sequence[str] = (),
                 env: Optional[Mapping[str, str]] = None, prefix: Sequence[str] = (),
                 mounts: Optional[Mapping[str, Path]] = None) -> None:
        """`prefix` is a command to run it under. `mounts` puts files of ours over the machine's,
        as in {"/etc/hosts": path}, for this daemon alone."""
        self.kind = kind
        self.host = host
        self.config_file = host.directory / f"{name}.conf"
        self.config_file.write_text(config)
        self.deaths_expected = 0
        device = re.findall(r"^\s*dev\s+(\S+)", config, re.MULTILINE) or ["tun"]
        self.device = device[-1] + "0" if device[-1] in ("tun", "tap") else device[-1]

        # Unlike Host.run(), this gives the daemon the namespace's own /sys, and its own mounts.
        command = ["ip", "netns", "exec", host.namespace,
                   "sh", "-c", 'mount -n -a -T "$0" && exec "$@"', str(host.own_mounts)]
        for target, source in (mounts or {}).items():
            command += ["sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"',
                        str(source), target]
        command += [*prefix, kind.path, "--config", self.config_file.name, *args]
        if not kind.is_penstock:
            command += ["--setenv", "opt", "disable-dco"]
        super().__init__(name, command, host.directory, {**os.environ, **(env or {})})
        self.log_files += [host.directory / path for path in
                           re.findall(r"^\s*log(?:-append)?\s+(\S+)", config, re.MULTILINE)]

    def wait_ready(self, count: int = 1, timeout: float = PATIENCE) -> "Daemon":
        """A server listens, or a client is connected for the count-th time."""
        self.wait_log(READY, count, timeout)
        return self

    def address(self, version: int = 4) -> str:
        """Its address inside the tunnel."""
        addresses = self.host.addresses(self.device, version)
        assert addresses, f"{self.name} has no IPv{version} address on {self.device}"
        return addresses[0]

    def ctl(self, *args: str, check: bool = True) -> "subprocess.CompletedProcess[str]":
        return self.host.run(program("penstockctl"), "--pid", self.pid, *args, check=check)

    def status(self) -> Any:
        return json.loads(self.ctl("status", "--json").stdout)

    def drops(self, reason: Optional[str] = None) -> int:
        """Packets dropped for one reason, or for all."""
        drops = self.status()["drops"]
        return int(drops[reason] if reason else sum(drops.values()))

    def packets(self) -> dict[str, int]:
        """Packets received plus sent, by way: "fast", "socket", "stream", "host" and so on."""
        return {way: counts["received"]["packets"] + counts["sent"]["packets"]
                for way, counts in self.status()["ways"].items()}

    def lease(self, host: Host, address: str) -> None:
        """Pings through the tunnel until this daemon has taken the fast path both ways.

        That lasts for a second at least, and for as long as the tunnel stays busy.
        """
        def is_fast() -> bool:
            before = self.status()["ways"]["fast"]
            host.run(f"ping -n -c 6 -i 0.005 -w 1 {address}", check=False)
            return all(counts["packets"] >= before[direction]["packets"] + 5
                       for direction, counts in self.status()["ways"]["fast"].items())

        if self.kind.is_penstock:
            wait_for(is_fast, f"{self.name} to take the fast path")

    def children(self) -> dict[str, int]:
        """Process ids, by "control", "dataplane" and "hooks"."""
        found = {}
        for pid in Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split():
            with contextlib.suppress(OSError):
                name = Path(os.readlink(f"/proc/{pid}/exe").removesuffix(" (deleted)")).name
                found[name.removeprefix("penstock-")] = int(pid)
        return found

    def kill_child(self, name: str, number: int = signal.SIGKILL) -> int:
        """Signals a child, whose death then does not fail the test. Returns its process id."""
        pid = self.children()[name]
        self.deaths_expected += number not in (signal.SIGSTOP, signal.SIGCONT)
        os.kill(pid, number)
        return pid

    def faults(self) -> list[str]:
        if not self.kind.is_penstock:
            return []
        log = self.log()
        faults = re.findall(SANITIZER_REPORT, log)
        faults += re.findall(CHILD_DIED, log)[self.deaths_expected:]
        status = self.popen.poll()
        if status is not None and status < 0 and -status not in self.signals_sent:
            faults.append(f"killed by {signal.Signals(-status).name}")
        return [f"{self.name}: {fault}" for fault in faults]


@contextlib.contextmanager
def fast_path(*daemons: Daemon, at_least: int = 6, slow: int = 2,
              control: int = 10) -> Iterator[None]:
    """Asserts that the traffic of a `with` block stayed off the sockets of each Penstock given.

    Its fast path must carry `at_least` packets. Its socket may carry `slow`, and what leases cost:
    for each peer, the first packets after a pause, and a sample and a probe a second. The kernel,
    which is the independent witness, may count `control` more datagrams than that: raise it for a
    block with a handshake in it, by about 20 for each. Megabytes sent at full speed need NO_DETOUR.
    """
    ours = [daemon for daemon in daemons if daemon.kind.is_penstock]
    # A peer can connect sooner than a port opens.
    wait_for(lambda: not any(peer["path"]["reason"] == PORT_OPENING
                             for daemon in ours for peer in daemon.status()["clients"]),
             "the ports to open")
    before = [(daemon.packets(), daemon.host.udp_datagrams()) for daemon in ours]
    began = time.monotonic()
    yield
    for daemon, (packets, datagrams) in zip(ours, before):
        kernel = daemon.host.udp_datagrams() - datagrams
        moved = {way: count - packets[way] for way, count in daemon.packets().items()}
        leases = len(daemon.status()["clients"]) * (BEFORE_LEASE + 3 * (time.monotonic() - began))
        assert moved["fast"] >= at_least and moved["socket"] <= slow + leases \
            and kernel <= slow + leases + control, \
            f"{daemon.name} left the fast path: {moved}, and the kernel saw {kernel} datagrams"
