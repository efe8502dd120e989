"""What a host is and has. Nothing here changes it."""

import ipaddress
import re
from typing import Any, Iterable, Optional, Union

from .remote import Failure, Remote

Address = Union[ipaddress.IPv4Address, ipaddress.IPv6Address]
Interface = Union[ipaddress.IPv4Interface, ipaddress.IPv6Interface]
Network = Union[ipaddress.IPv4Network, ipaddress.IPv6Network]

NEEDED = {"ip": "iproute2", "ss": "iproute2", "iperf3": "iperf3", "ping": "iputils-ping",
          "openssl": "openssl", "setpriv": "util-linux"}
OPTIONAL = ["penstock", "penstockctl", "openvpn", "wg", "modprobe", "ethtool"]
CPU_FLAGS = ["aes", "avx2", "vaes", "avx512f", "hypervisor"]


def fields_of(text: str) -> dict[str, str]:
    """The lines "NAME: VALUE", as in /proc/cpuinfo."""
    return dict(re.findall(r"^(.+?)[ \t]*:[ \t]+(.*)$", text, re.MULTILINE))


def describe_cpu(cpuinfo: str) -> str:
    fields = fields_of(cpuinfo)
    return (f"{fields.get('model name', 'an unknown kind')} "
            f"(family {fields.get('cpu family')}, model {fields.get('model')})")


class Host:
    def __init__(self, remote: Remote) -> None:
        self.remote, self.name = remote, remote.name
        self.programs: list[str] = remote.ask("which", [*NEEDED, *OPTIONAL])
        missing = sorted({NEEDED[name] for name in NEEDED if name not in self.programs})
        if missing:
            raise Failure(f"{self.name} lacks programs. Run there: "
                          f"sudo apt-get install {' '.join(missing)}")
        self.links: dict[str, Any] = {link["ifname"]: link for link in self.ip("-details address")}
        self.penstock = self._version("penstockctl") if "penstock" in self.programs else ""
        self.openvpn = self._version("openvpn")
        self.nics = remote.attempt("penstockctl", "nics", "--json").json() if self.penstock else []
        self.sockets = [line.split(None, 6)
                        for line in remote.run("ss", "-Hanptu").out.splitlines()]

    def _version(self, program: str) -> str:
        return self.remote.attempt(program, "--version").out.partition("\n")[0] \
            if program in self.programs else ""

    def ip(self, words: str, *more: object) -> Any:
        return self.remote.run("ip", "-json", *words.split(), *more).json()

    def addresses(self, name: str) -> list[Interface]:
        return [ipaddress.ip_interface(f"{entry['local']}/{entry['prefixlen']}")
                for entry in self.links[name].get("addr_info", [])
                if entry.get("scope") == "global" and "local" in entry]

    def holder(self, address: Address) -> Optional[str]:
        return next((name for name in self.links
                     if any(held.ip == address for held in self.addresses(name))), None)

    def kind(self, name: str) -> str:
        return str(self.links[name].get("linkinfo", {}).get("info_kind", ""))

    def is_wire(self, name: str) -> bool:
        """Ethernet, and not some tunnel's."""
        return self.links[name].get("link_type") == "ether" and \
            self.kind(name) not in ("tun", "vxlan", "geneve", "gretap", "ip6gretap")

    def with_lower(self, names: Iterable[str]) -> set[str]:
        """These interfaces, and those that they rest on: a VLAN's NIC, a bond's members."""
        found: set[str] = set()
        waiting = list(names)
        while waiting:
            name = waiting.pop()
            if name in self.links and name not in found:
                found.add(name)
                waiting += [self.links[name].get("link")]
                waiting += [other for other, link in self.links.items()
                            if link.get("master") == name]
        return found

    def speed(self, name: str) -> int:
        """In Mbit/s, or 0."""
        text = self.remote.read(f"/sys/class/net/{name}/speed")[0]
        return int(text) if text.isdigit() else 0

    def way_to(self, target: object, source: object) -> Optional[str]:
        routes = self.remote.attempt("ip", "-json", "route", "get", target, "from", source).json()
        return routes[0].get("dev") if routes else None

    def ssh_ends(self) -> list[Address]:
        """The operator's address and this host's, or nothing if they are not known."""
        words = (self.remote.ssh_connection or "").split()
        try:
            return [ipaddress.ip_address(words[index].partition("%")[0]) for index in (0, 2)]
        except (IndexError, ValueError):
            return []

    def ssh_links(self) -> set[str]:
        """The interfaces that may carry the SSH session. In doubt, that is all of them."""
        if not self.ssh_ends():
            return set(self.links)
        client, server = self.ssh_ends()
        zones = re.findall(r"%(\S+)", self.remote.ssh_connection or "")
        names = self.with_lower(zones or filter(None, [self.holder(server),
                                                       self.way_to(client, server)]))
        if not names:
            return set(self.links)
        if client.is_loopback or not all(self.is_wire(name) for name in names - {"lo"}):
            # It comes through a tunnel or a relay, whose own packets most likely go this way.
            names |= self.with_lower(
                hop.get("dev") for family in ("-4", "-6")
                for route in self.ip(f"{family} route show table all default")
                for hop in route.get("nexthops", [route]))
        return names

    def uses_port(self, port: int) -> bool:
        return any(words[4].endswith(f":{port}") for words in self.sockets
                   if words[1] != "TIME-WAIT")

    def vpn_daemons(self, links: Optional[set[str]] = None) -> list[str]:
        """Those that run here, or those with a socket that can be reached by these interfaces."""
        reachable = {"0.0.0.0", "::", "*"} | {
            str(held.ip) for name in self.links if self.with_lower([name]) & (links or set())
            for held in self.addresses(name)}
        # An XDP program there may be a Penstock's `bypass`, which has no socket.
        every = links is None or any("xdp" in self.links.get(name, {}) for name in links)
        return sorted({f"{name} (pid {pid})" for words in self.sockets
                       if every or
                       re.sub(r"[][]|%.*|::ffff:", "", words[4].rpartition(":")[0]) in reachable
                       for name, pid in re.findall(r'"(openvpn|penstock)",pid=(\d+)', words[-1])})

    def knows(self, network: Network) -> bool:
        """Whether an address or a route here overlaps it. A default route, whole or in halves,
        does not count."""
        return any(address in network for address in self.ssh_ends()) or any(
            route["dst"] != "default" and ipaddress.ip_network(route["dst"]).prefixlen >= 8
            for selector in ("root", "match")
            for route in self.ip(f"-{network.version} route show table all", selector, network))

    def has_module(self, name: str) -> bool:
        """Loaded, or there to be loaded."""
        return self.has_loaded(name) or ("modprobe" in self.programs and self.remote.attempt(
            "modprobe", "--dry-run", name).status == 0)

    def has_loaded(self, module: str) -> bool:
        return self.remote.attempt("test", "-d", f"/sys/module/{module}").status == 0

    def bound_nics(self) -> dict[str, bool]:
        """The PCI addresses of the NICs on vfio-pci, and whether each is free."""
        bound = [nic for nic in self.nics if nic["driver"] == "vfio-pci"]
        held = self.remote.ask("open_files", "/dev/vfio/") if bound else []
        return {nic["address"]: not {f"/dev/vfio/{prefix}{nic['iommu_group']}"
                                     for prefix in ("", "noiommu-")} & set(held) for nic in bound}

    def describe_link(self, name: str) -> str:
        nic: Any = next((nic for nic in self.nics if nic["interface"] == name), {})
        driver = fields_of(self.remote.attempt("ethtool", "-i", name).out)
        speed = self.speed(name)
        return f"{name}: " + ", ".join(filter(None, [
            nic.get("driver") or driver.get("driver") or self.kind(name), nic.get("address"),
            driver.get("firmware-version") and f"firmware {driver['firmware-version']}",
            speed and f"{speed:,} Mbit/s" or "", f"MTU {self.links[name]['mtu']}",
            nic.get("queues") and f"{nic['queues']} of {nic['max_queues']} queues",
            nic.get("numa_node") is not None and f"NUMA node {nic['numa_node']}" or ""]))

    def hardware(self) -> dict[str, str]:
        cpuinfo, memory, kernel, release, vendor, product, governor, congestion = self.remote.read(
            "/proc/cpuinfo", "/proc/meminfo", "/proc/sys/kernel/osrelease", "/etc/os-release",
            "/sys/class/dmi/id/sys_vendor", "/sys/class/dmi/id/product_name",
            "/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor",
            "/proc/sys/net/ipv4/tcp_congestion_control")
        flags = fields_of(cpuinfo).get("flags", "").split()
        cpus = len(re.findall(r"^processor\b", cpuinfo, re.MULTILINE))
        return {
            "Machine": f"{vendor} {product}".strip(),
            "CPUs": f"{cpus} of {describe_cpu(cpuinfo)}",
            "CPU flags": " ".join(flag for flag in CPU_FLAGS if flag in flags),
            "Governor": governor,
            "Memory": f"{int(fields_of(memory)['MemTotal'].split()[0]) / 2**20:.1f} GiB",
            "System": "".join(re.findall(r'^PRETTY_NAME="?([^"\n]*)', release, re.MULTILINE)),
            "Kernel": f"Linux {kernel}, TCP with {congestion}",
            "Penstock": self.penstock,
            "OpenVPN": " ".join(self.openvpn.split()[:2]),
            "iperf3": self._version("iperf3"),
            "Other VPN daemons": ", ".join(self.vpn_daemons()),
        }
