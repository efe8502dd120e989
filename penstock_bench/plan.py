"""Chooses the link, ports, names and addresses of a run, and refuses what would do harm."""

import argparse
import ipaddress
import itertools
import re
from dataclasses import dataclass, field
from typing import Optional, Sequence

from .remote import Failure
from .survey import Address, Host, Interface

DEVICE_PREFIX = "psbench"
FIRST_PORT = 11940
MTU, OVERHEAD = 1420, 80
# The first are of the range that RFC 2544 keeps for benchmarks.
NETWORKS = ["198.18.94.0/27", "198.19.194.64/27", "10.251.94.0/27", "172.29.194.0/27",
            "192.168.194.96/27", "100.119.94.0/27"]
PCI_ADDRESS = r"(?:[0-9a-f]{4,}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"


@dataclass
class End:
    """One host's part in a run."""
    host: Host
    address: Optional[Address] = None  # on the link that the kernel drives
    link: str = ""
    dpdk_device: str = ""
    dpdk_address: Optional[Interface] = None
    inner: str = ""

    @property
    def links(self) -> set[str]:
        """All that the run's traffic crosses, on the kernel's link."""
        holder = self.address and self.host.holder(self.address)
        return self.host.with_lower([self.link, holder or ""])

    @property
    def dpdk_links(self) -> set[str]:
        """The kernel's interfaces on a device that DPDK shares with it, as a Mellanox."""
        return {*re.findall(r"iface=([^,]+)", self.dpdk_device),
                *(nic["interface"] for nic in self.host.nics
                  if nic["interface"] and nic["address"] == self.dpdk_device.partition(",")[0])}


@dataclass
class Plan:
    ends: list[End]  # the server's, then the client's
    options: argparse.Namespace
    no_dpdk: str = ""  # why not
    port: int = 0  # the tunnels'; iperf3 has the next
    device: str = ""
    mirror: str = ""
    network: ipaddress.IPv4Network = field(init=False)
    mtu: int = MTU

    @property
    def is_local(self) -> bool:
        return not self.options.hosts


def _named(host: Host, name: str) -> str:
    found = next((real for real, link in host.links.items()
                  if name in (real, *link.get("altnames", []))), None)
    if not found:
        raise Failure(f"{host.name} has no interface {name}; it has {', '.join(host.links)}")
    if not host.addresses(found):
        raise Failure(f"{found} on {host.name} has no address: give it one, or name another")
    return found


def _address_pairs(hosts: Sequence[Host],
                   options: argparse.Namespace) -> list[tuple[Address, Address]]:
    """The pairs of addresses that might be used, best first."""
    if options.addresses:
        for host, address in zip(hosts, options.addresses):
            if not host.holder(address):
                raise Failure(f"{host.name} does not have the address {address}")
        return [(options.addresses[0], options.addresses[1])]
    names = [[_named(host, name)] for host, name in zip(hosts, options.interfaces)] \
        if options.interfaces else [
            [name for name, link in host.links.items()
             if host.is_wire(name) and "LOWER_UP" in link["flags"]] for host in hosts]
    # An address that both have, as Docker's, is not on a link between them.
    held = [[(address, speed) for name in some for speed in [host.speed(name)]
             for address in host.addresses(name) if not other.holder(address.ip)]
            for host, other, some in zip(hosts, reversed(hosts), names)]
    ranked = sorted(((a.network != b.network, -min(a_speed, b_speed), a.version), index, a.ip, b.ip)
                    for index, ((a, a_speed), (b, b_speed)) in enumerate(itertools.product(*held))
                    if a.version == b.version and (a.network == b.network or options.interfaces))
    pairs = [(a, b) for _, _, a, b in ranked]
    logins = [host.ssh_ends()[1] for host in hosts
              if host.ssh_ends() and host.holder(host.ssh_ends()[1])]
    if not options.interfaces and len(logins) == 2 and logins[0].version == logins[1].version:
        pairs.append((logins[0], logins[1]))
    return pairs


def _objection(plan: Plan, end: End, links: set[str]) -> str:
    if plan.is_local or not links:
        return ""
    shared = sorted(links & end.host.ssh_links())
    if shared and not plan.options.allow_ssh_interface:
        return (f"{', '.join(shared)} on {end.host.name} "
                f"{'carries' if end.host.ssh_ends() else 'may carry'} this SSH session, and the "
                "run would fill that link and may reset it. Name another with --interfaces, or "
                "add --allow-ssh-interface")
    daemons = end.host.vpn_daemons(links)
    if daemons and not plan.options.allow_vpn_interface:
        return (f"{', '.join(daemons)} on {end.host.name} can be reached by "
                f"{', '.join(sorted(links))}, and the run would fill that link and may reset it. "
                "If no peer of theirs uses it, add --allow-vpn-interface")
    return ""


def _choose_link(plan: Plan) -> None:
    objections = []
    for pair in _address_pairs([end.host for end in plan.ends], plan.options):
        objection = ""
        for index, end in enumerate(plan.ends):
            end.address = pair[index]
            end.link = end.host.way_to(pair[1 - index], pair[index]) or ""
            if end.link in ("", "lo"):
                objection = f"{end.host.name} has no route to {pair[1 - index]}"
            elif plan.options.interfaces and \
                    end.link != _named(end.host, plan.options.interfaces[index]):
                objection = f"{end.host.name} sends to {pair[1 - index]} by {end.link}"
            objection = objection or _objection(plan, end, end.links)
        if not objection:
            plan.mtu = min(MTU, *(end.host.links[end.link]["mtu"] - OVERHEAD for end in plan.ends))
            return
        objections.append(objection)
    raise Failure((objections or ["the hosts have no network in common. Name the link with "
                                  "--interfaces or --addresses"])[0] +
                  ("" if plan.no_dpdk else ". For the bound NICs alone, add --only dpdk"))


def _dpdk_device(host: Host, named: Optional[str]) -> str:
    """Raises a Failure if there is none to use."""
    bound = host.bound_nics()
    if not named:
        free = [address for address, is_free in bound.items() if is_free]
        if len(free) == 1:
            return free[0]
        raise Failure(f"{host.name} has several bound NICs: choose with --dpdk" if free else
                      f"every bound NIC of {host.name} is in use" if bound else
                      f"{host.name} has no NIC that is bound to DPDK")
    device, comma, arguments = named.partition(",")
    if not re.fullmatch(PCI_ADDRESS, device.lower()):
        return named
    device = ("0000:" if device.count(":") == 1 else "") + device.lower()
    if not any(nic["address"] == device and nic["dpdk"] == "ready" for nic in host.nics):
        raise Failure(f"{host.name} has no NIC {device} that is ready: see penstockctl nics")
    if not bound.get(device, True):
        raise Failure(f"{device} on {host.name} is in use")
    return device + comma + arguments


def _choose_dpdk(plan: Plan) -> None:
    try:
        devices = [_dpdk_device(end.host, named)
                   for end, named in zip(plan.ends, plan.options.dpdk or [None, None])]
    except Failure as failure:
        if plan.options.dpdk:
            raise
        plan.no_dpdk = str(failure)
        return
    for end, device in zip(plan.ends, devices):
        end.dpdk_device = device
        if objection := _objection(plan, end, end.dpdk_links):
            raise Failure(objection)


def _choose_addresses(plan: Plan) -> None:
    hosts = [end.host for end in plan.ends]
    given = plan.options.dpdk_addresses
    for host in hosts:
        if given and host.knows(given[0].network):
            raise Failure(f"{host.name} has an address or a route in {given[0].network} already")
    for network in map(ipaddress.IPv4Network, NETWORKS):
        if not (given and given[0].ip.version == 4 and network.overlaps(given[0].network)) and \
                not any(end.address and end.address in network for end in plan.ends) and \
                not any(host.knows(network) for host in hosts):
            plan.network, outer = network.subnets()
            for index, end in enumerate(plan.ends):
                end.inner = str(plan.network[1 + index])
                end.dpdk_address = given[index] if given else \
                    ipaddress.IPv4Interface((outer[1 + index], outer.prefixlen))
            return
    raise Failure(f"the hosts have routes into every one of {', '.join(NETWORKS)}")


def make_plan(hosts: Sequence[Host], options: argparse.Namespace) -> Plan:
    plan = Plan([End(host) for host in hosts], options, no_dpdk="it was not asked for")
    if "dpdk" in options.only:
        plan.no_dpdk = ""
        _choose_dpdk(plan)
    if set(options.only) - {"dpdk"}:
        _choose_link(plan)
    _choose_addresses(plan)
    ports = [options.port] if options.port else range(FIRST_PORT, FIRST_PORT + 100, 2)
    plan.port = next((port for port in ports if not any(
        host.uses_port(port) or host.uses_port(port + 1) for host in hosts)), 0)
    if not plan.port:
        raise Failure(f"port {ports[0]} or {ports[0] + 1} is in use: choose another with --port")
    plan.device, plan.mirror = itertools.islice(
        (name for number in itertools.count() for name in [f"{DEVICE_PREFIX}{number}"]
         if not any(name in host.links for host in hosts)), 2)
    return plan
