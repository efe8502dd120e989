"""Measures ping and one TCP stream through Penstock and through stock OpenVPN, in turn."""

import argparse
import statistics
from dataclasses import dataclass, field

from harness import (NO_DETOUR, PENSTOCK, SERVER_INNER, STOCK, Lab, Roles, Tunnel, iperf, ping,
                     wait_reachable)

SETTINGS = """
    data-ciphers AES-256-GCM
    tun-mtu 1420
    tls-crypt keys/shared.key
"""


@dataclass
class Contender:
    title: str
    tunnel: Tunnel
    pings_ms: list[float] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)

    def measure(self, seconds: int) -> None:
        client, server = self.tunnel.client.host, self.tunnel.server.host
        with self.tunnel.fast_path(control=50):
            self.pings_ms += ping(client, SERVER_INNER, 20).times_ms
            self.rates.append(iperf(client, server, SERVER_INNER, seconds) / 1e9)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--seconds", type=int, default=3, help="of each iperf3 run")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not PENSTOCK.is_penstock:
        parser.error("PENSTOCK_BUILD must be a build folder")

    with Lab() as lab:
        contenders = [
            Contender(title, lab.tunnel(roles, both=SETTINGS, env=NO_DETOUR)) for title, roles in (
                ("OpenVPN at both ends", Roles(STOCK, STOCK)),
                ("Penstock server, OpenVPN client", Roles(PENSTOCK, STOCK)),
                ("Penstock at both ends", Roles(PENSTOCK, PENSTOCK)))]
        for contender in contenders:
            wait_reachable(contender.tunnel.client.host, SERVER_INNER)
        for number in range(options.rounds):
            print(f"Round {number + 1} of {options.rounds}", flush=True)
            for contender in contenders:
                contender.measure(options.seconds)

    print("\nAES-256-GCM over veth, tunnel MTU 1420. Medians; Penstock's data took AF_XDP.\n")
    print(f"{'':32}{'ping':>10}{'one TCP stream':>18}{'against stock':>16}")
    stock_rate = statistics.median(contenders[0].rates)
    for contender in contenders:
        rate = statistics.median(contender.rates)
        print(f"{contender.title:32}{statistics.median(contender.pings_ms):7.3f} ms"
              f"{rate:11.2f} Gbit/s{rate / stock_rate:10.1f} times")


if __name__ == "__main__":
    main()
