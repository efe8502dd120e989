"""Two hosts joined in each of the ways that are compared."""

import contextlib
from dataclasses import dataclass
from typing import Optional

from harness import (NO_DETOUR, PENSTOCK, SERVER_INNER, SERVER_OUTER, STOCK, Host, Lab, Roles,
                     Tunnel, iperf, wait_for, wait_reachable)
from penstock_bench.ways import tuned

from .generator import memif

OPENVPN, OURS = Roles(STOCK, STOCK), Roles(PENSTOCK, PENSTOCK)

TUNED = tuned()


@dataclass
class Way:
    server: Host
    client: Host
    address: str
    tunnel: Optional[Tunnel] = None
    fast: bool = True

    def __post_init__(self) -> None:
        wait_reachable(self.client, self.address)

    def bits_per_second(self, seconds: int, options: str = "") -> float:
        """One TCP stream. It fails if a Penstock at either end left its fast path."""
        with (self.tunnel.fast_path(slow=20, control=100) if self.tunnel and self.fast
              else contextlib.nullcontext()):
            return iperf(self.client, self.server, self.address, seconds, options)

    def gbits(self, seconds: int, options: str = "") -> float:
        return self.bits_per_second(seconds, options) / 1e9


def bare(lab: Lab) -> Way:
    return Way(*lab.pair(), SERVER_OUTER)


def of_tunnel(tunnel: Tunnel, fast: bool = True) -> Way:
    return Way(tunnel.server.host, tunnel.client.host, SERVER_INNER, tunnel, fast)


def over_veth(lab: Lab, roles: Roles, settings: str = TUNED, server: str = "") -> Way:
    """By AF_XDP alone."""
    return of_tunnel(lab.tunnel(roles, server, both=settings, env=NO_DETOUR),
                     fast="proto tcp" not in settings)


def over_sockets(lab: Lab, roles: Roles) -> Way:
    return of_tunnel(lab.tunnel(roles, both=f"{TUNED}dataplane socket"), fast=False)


def over_memif(lab: Lab, name: str, settings: str = TUNED, roles: Roles = OURS) -> Way:
    def port(role: str, number: int) -> str:
        return f"{settings}\ndpdk-port wan0 {memif(lab, name, 0, role)} 192.0.2.{number}/24"

    return of_tunnel(Tunnel(lab.server(roles.server, lab.host("server"), port("server", 1)),
                            lab.client(roles.client, lab.host("client"), port("client", 2))))


def wireguard(lab: Lab, path: str) -> Way:
    hosts = lab.pair()
    secrets = [host.run("wg genkey").stdout for host in hosts]
    for index, host in enumerate(hosts):
        # Its control socket is named after the device, in a folder that all namespaces share.
        device = f"wg{lab.directory.name[-8:]}{index}"
        lab.start(host, path, "--foreground", device)
        wait_for(lambda: host.run(f"wg show {device}", check=False).returncode == 0, "wireguard-go")
        host.run("wg", "set", device, "listen-port", 51820,
                 "private-key", lab.write(f"{device}.key", secrets[index], 0o600),
                 "peer", host.run("wg pubkey", input=secrets[1 - index]).stdout.strip(),
                 "endpoint", f"192.0.2.{2 - index}:51820", "allowed-ips", "10.8.0.0/24")
        host.ip(f"address add 10.8.0.{1 + index}/24 dev {device}", f"link set {device} mtu 1420 up")
    return Way(*hosts, SERVER_INNER)
