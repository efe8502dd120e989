"""The cluster of config/examples/cluster/: a router and three servers, each with BIRD."""

import re
import shutil
from pathlib import Path
from typing import Optional

from .daemon import PENSTOCK, STOCK, Daemon, Kind, merge_config, program
from .lab import Lab
from .network import Host, link
from .process import wait_for

EXAMPLE = Path(__file__).resolve().parents[2] / "config/examples/cluster"
SHARED = "203.0.113.1"

CLIENT = f"""
remote {SHARED}
tls-crypt keys/shared.key
auth-user-pass password
auth-nocache
connect-retry 1 1
persist-tun
"""


def _outer(index: int) -> str:
    return f"192.0.2.{index + 1}"


class Cluster:
    """Servers are named by their index in `servers`. The router's hash decides who gets a client.
    """

    def __init__(self, lab: Lab, config: str = "") -> None:
        """`config` changes the example's server.conf, as merge_config() says."""
        self.lab = lab
        self.router = lab.host("router")
        self.router.forward()
        self.router.sysctl("net.ipv4.fib_multipath_hash_policy", 1)
        self._clients: list[Host] = []
        self._write_files()
        hosts = [self._server_host(index) for index in range(3)]
        self.router.bridge("lan", "port0", "port1", "port2",
                           addresses="192.0.2.254/24 2001:db8::254/64")
        self._start_bird(self.router, "bird-router.conf")
        self.servers = [self._start_server(host, index, config) for index, host in enumerate(hosts)]
        for server in self.servers:
            server.wait_ready()
        self.wait_route(SHARED, 0, 1, 2)

    def _write_files(self) -> None:
        keys = self.lab.keys
        shutil.copytree(EXAMPLE / "clients", keys / "clients")
        self.router.run(program("penstock"), "--genkey", "auth-token", keys / "token.key")
        self.lab.write("password", "user\nsecret\n")
        self.lab.write("keys/checked", "", 0o666)
        self.lab.write("keys/check-password", '#!/bin/sh\necho "$common_name" >>checked\n', 0o755)

    def _server_host(self, index: int) -> Host:
        host = self.lab.host(f"server{index}")
        link(host, f"{_outer(index)}/24 2001:db8::{index + 1}/64", self.router, "",
             b_name=f"port{index}")
        host.ip("route add default via 192.0.2.254")
        # The commands in the example's first comment.
        for command in re.findall(r"^#   (.*)", (EXAMPLE / "server.conf").read_text(), re.M):
            host.run(command)
        return host

    def _start_bird(self, host: Host, config: str) -> None:
        self.lab.start(host, "bird", "-f", "-c", EXAMPLE / config, "-s", f"{host.name}.ctl",
                       name=f"bird-{host.name}")
        wait_for((self.lab.directory / f"{host.name}.ctl").exists, "BIRD to start")

    def _start_server(self, host: Host, index: int, config: str) -> Daemon:
        self._start_bird(host, "bird-server.conf")
        text = (EXAMPLE / "server.conf").read_text()
        text = text.replace("10.8.1.", f"10.8.{index + 1}.").replace("::1:1/", f"::{index + 1}:1/")
        return self.lab.daemon(PENSTOCK, host, "cd keys\n" + merge_config(text, config))

    def route(self, prefix: str) -> set[int]:
        """The servers that the router sends this prefix to."""
        found = self.router.routes(6 if ":" in prefix else 4).get(prefix, {})
        gateways = [hop["gateway"] for hop in found.get("nexthops", [found]) if hop]
        return {int(gateway[-1]) - 1 for gateway in gateways}

    def wait_route(self, prefix: str, *servers: int) -> None:
        wait_for(lambda: self.route(prefix) == set(servers), f"{prefix} to lead to {servers}")

    def aim(self, host: Host, server: int) -> None:
        """Leaves a client's next socket just one port, which the router hashes to this server."""
        source = host.addresses("eth0")[0]
        asked = f"route get {SHARED} from {source} iif {host.name} ipproto udp dport 1194 sport"
        port = next(port for port in range(20000, 21000)
                    if self.router.ip_json(f"{asked} {port}")[0]["gateway"] == _outer(server))
        host.sysctl("net.ipv4.ip_local_port_range", f"{port} {port}")

    def release(self, host: Host) -> None:
        """Lets its sockets take any port again."""
        host.sysctl("net.ipv4.ip_local_port_range", "32768 60999")

    def client(self, identity: str, server: Optional[int], kind: Kind = STOCK) -> Daemon:
        """Connects a client from a new host. It starts at `server`, and later goes by chance."""
        number = len(self._clients)
        host = self.lab.host(f"client{number}")
        self._clients.append(host)
        link(host, f"198.18.{number}.2/24", self.router, f"198.18.{number}.1/24", b_name=host.name)
        host.ip(f"route add {SHARED} via 198.18.{number}.1")
        if server is not None:
            self.aim(host, server)
        client = self.lab.client(kind, host, CLIENT, identity=identity)
        self.release(host)
        return client

    def names(self, server: int) -> list[str]:
        return sorted(client["common_name"] for client in self.servers[server].status()["clients"])

    def passwords_checked(self) -> list[str]:
        return sorted((self.lab.keys / "checked").read_text().split())
