"""A lab owns a folder, hosts and processes, and removes them all at the end."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ContextManager, Mapping, Optional

from .daemon import Daemon, Kind, Roles, fast_path, merge_config
from .keys import standard_keys
from .network import Host, link
from .process import PATIENCE, Process
from .traffic import ping, transfer, wait_reachable

SERVER_OUTER = "192.0.2.1"
SERVER_OUTER6 = "2001:db8::1"
SERVER_INNER = "10.8.0.1"

SERVER_DEFAULTS = """
    dev tun
    topology subnet
    server 10.8.0.0 255.255.255.0
    ca keys/ca.crt
    cert keys/server.crt
    key keys/server.key
    dh none
    keepalive 10 60
    verb 3
"""

CLIENT_DEFAULTS = """
    client
    dev tun
    remote 192.0.2.1
    nobind
    ca keys/ca.crt
    cert keys/{identity}.crt
    key keys/{identity}.key
    remote-cert-tls server
    verb 3
"""


def _addresses(number: int) -> str:
    return f"192.0.2.{number}/24 2001:db8::{number}/64"


@dataclass(frozen=True)
class Tunnel:
    server: Daemon
    client: Daemon
    router: Optional[Host] = None

    @property
    def penstock(self) -> Daemon:
        """The end under test."""
        return self.server if self.server.kind.is_penstock else self.client

    @property
    def stock(self) -> Daemon:
        return self.client if self.server.kind.is_penstock else self.server

    def fast_path(self, **limits: int) -> ContextManager[None]:
        return fast_path(self.server, self.client, **limits)

    def lease(self, version: int = 4) -> None:
        for daemon in self.server, self.client:
            daemon.lease(self.client.host, self.server.address(version))

    def ping_fast(self, source: Host, address: str, *, size: int = 56, options: str = "",
                  control: int = 10) -> None:
        """Asserts that pings take the fast path. They are enough to spare one for a sample."""
        self.lease()
        with self.fast_path(control=control):
            answered = ping(source, address, 8, size=size, options=options)
            assert answered, answered.output

    def check(self, size: int = 200_000, *, version: int = 4, fast: bool = True) -> None:
        """Asserts that pings and a TCP transfer get through, and that they take the fast path."""
        address = self.server.address(version)
        wait_reachable(self.client.host, address)
        if fast:
            self.lease(version)
        with self.fast_path() if fast else contextlib.nullcontext():
            answered = ping(self.client.host, address)
            assert answered, answered.output
            transfer(self.client.host, self.server.host, address, size)


class Lab:
    """Use it in a `with` block. Daemons run in `directory`, so relative paths lead there."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="penstock-lab-"))
        self.directory.chmod(0o755)  # daemons that drop to `nobody` read files here
        self.keys = standard_keys().copy_to(self.directory / "keys")
        self.hosts: list[Host] = []
        self.processes: list[Process] = []
        self._faults: list[str] = []

    def write(self, name: str, text: str, mode: int = 0o644) -> Path:
        """Writes a file in the lab's folder, without the indentation that its lines share."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(mode)
        return path

    def host(self, name: str) -> Host:
        self.hosts.append(Host(name, self.directory))
        return self.hosts[-1]

    def pair(self, **options: Any) -> tuple[Host, Host]:
        """Server (192.0.2.1, 2001:db8::1) and client (.2, ::2). The options are link()'s."""
        server, client = self.host("server"), self.host("client")
        link(server, _addresses(1), client, _addresses(2), **options)
        return server, client

    def switched(self, clients: int, **options: Any) -> tuple[Host, list[Host]]:
        """As pair(), with clients from .2 on, joined by a bridge in a host of its own."""
        switch = self.host("switch")
        hosts = [self.host(f"client{index}" if index else "server") for index in range(clients + 1)]
        for index, host in enumerate(hosts):
            link(host, _addresses(index + 1), switch, "", b_name=f"port{index}", **options)
        switch.bridge("br0", *(f"port{index}" for index in range(len(hosts))))
        return hosts[0], hosts[1:]

    def routed(self, **options: Any) -> tuple[Host, Host, Host]:
        """Server, router and client (198.51.100.2, 2001:db8:1::2), with default routes.

        The router is .254 and ::254 on both sides, with eth0 to the server and eth1 to the client.
        """
        server, router, client = self.host("server"), self.host("router"), self.host("client")
        link(server, _addresses(1), router, _addresses(254), **options)
        link(client, "198.51.100.2/24 2001:db8:1::2/64",
             router, "198.51.100.254/24 2001:db8:1::254/64", b_name="eth1", **options)
        router.forward()
        server.ip("route add default via 192.0.2.254", "route add default via 2001:db8::254")
        client.ip("route add default via 198.51.100.254", "route add default via 2001:db8:1::254")
        return server, router, client

    def _unique(self, name: str) -> str:
        taken = {process.name for process in self.processes}
        candidates = (f"{name}-{number}" if number > 1 else name for number in range(1, 1 << 20))
        return next(candidate for candidate in candidates if candidate not in taken)

    def start(self, host: Host, *command: object, name: str = "") -> Process:
        """Starts any program in the background."""
        words = [str(word) for word in command]
        with host.entered():
            process = Process(self._unique(name or Path(words[0]).name), words, self.directory)
        self.processes.append(process)
        return process

    def daemon(self, kind: Kind, host: Host, config: str, *, name: str = "", wait: bool = False,
               **options: Any) -> Daemon:
        """Starts a daemon with just this configuration. The options are Daemon's."""
        daemon = Daemon(kind, host, self._unique(name or host.name), textwrap.dedent(config),
                        **options)
        self.processes.append(daemon)
        return daemon.wait_ready() if wait else daemon

    def server(self, kind: Kind, host: Host, config: str = "", *, wait: bool = True,
               **options: Any) -> Daemon:
        """Starts a server on SERVER_DEFAULTS, changed by `config` as merge_config() says."""
        return self.daemon(kind, host, merge_config(SERVER_DEFAULTS, config), wait=wait, **options)

    def client(self, kind: Kind, host: Host, config: str = "", *, identity: str = "client1",
               wait: bool = True, **options: Any) -> Daemon:
        """Likewise on CLIENT_DEFAULTS. A certificate for `identity` is made if there is none."""
        if not (self.keys / f"{identity}.crt").exists():
            self.keys.issue(identity)
        defaults = CLIENT_DEFAULTS.format(identity=identity)
        return self.daemon(kind, host, merge_config(defaults, config), wait=wait, **options)

    def tunnel(self, roles: Roles, server: str = "", client: str = "", *, both: str = "",
               routed: bool = False, env: Optional[Mapping[str, str]] = None,
               **options: Any) -> Tunnel:
        """A connected server and client, on pair() or routed()."""
        router = None
        if routed:
            server_host, router, client_host = self.routed(**options)
        else:
            server_host, client_host = self.pair(**options)
        both = textwrap.dedent(both) + "\n"
        return Tunnel(
            self.server(roles.server, server_host, both + textwrap.dedent(server), env=env),
            self.client(roles.client, client_host, both + textwrap.dedent(client), env=env), router)

    def logs(self, lines: int = 60) -> dict[str, str]:
        """The end of each process's log."""
        return {process.name: "\n".join(process.log().splitlines()[-lines:])
                for process in self.processes}

    def stop(self) -> list[str]:
        """Ends every process, and returns the faults: crashes, sanitizer reports, hangs."""
        running = [process for process in reversed(self.processes) if process.running]
        for process in running:
            ours = isinstance(process, Daemon) and process.kind.is_penstock
            # Only our own way of ending is under test; stock may linger to say goodbye.
            process.signal(signal.SIGKILL if isinstance(process, Daemon) and not ours
                           else signal.SIGTERM)
            process.signal(signal.SIGCONT)
        for process in running:
            try:
                process.popen.wait(PATIENCE if isinstance(process, Daemon) else 2)
            except subprocess.TimeoutExpired:
                process.stop(signal.SIGKILL)
                if isinstance(process, Daemon):
                    self._faults.append(f"{process.name} did not end on SIGTERM")
        # Whatever is still in our namespaces was started by the above, and has detached itself.
        for pid in [pid for host in self.hosts for pid in host.pids()]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return self._faults + [fault for process in self.processes for fault in process.faults()]

    def remove(self) -> None:
        while self.hosts:
            self.hosts.pop().delete()
        if os.environ.get("PENSTOCK_KEEP"):
            print(f"kept {self.directory}")
        else:
            shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            faults = self.stop()
        finally:
            self.remove()
        assert kind is not None or not faults, "\n".join(faults)
