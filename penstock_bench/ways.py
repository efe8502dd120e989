"""The ways of joining two hosts that are compared: what each needs, and how it is set up.

Whatever they start or make lasts until the agents are asked to release it.
"""

import base64
import hashlib
import re
import secrets
from dataclasses import dataclass
from typing import Any, Sequence

from .plan import MTU, End, Plan
from .remote import Failure
from .survey import Host

READY = "Initialization Sequence Completed"
INPUT = "/proc/self/fd/0"

# With a /run of its own, a `penstockctl` without --pid still finds only the host's real daemon.
OWN_RUN = ["unshare", "--mount", "sh", "-ec", 'mount -n -t tmpfs run /run; exec "$@"', "sh"]

# Takes a kind of device, its module, and those that came with it. Unloading a module deletes its
# devices, so one that anybody has come to use is left loaded.
UNLOAD = """
kind=$1
shift
for try in 1 2 3 4 5; do
    {
        for pid in $(lsns -n -t net -o PID); do nsenter -t "$pid" -n ip link show type "$kind"; done
        ip -all netns exec ip link show type "$kind"
    } | grep -q " mtu " || { rmmod "$@"; [ -d "/sys/module/$1" ] || break; }
    sleep 1
done
"""


def tuned(mtu: int = MTU) -> str:
    """What people set to get the most out of stock OpenVPN. Penstock is given the same."""
    return (f"\ndata-ciphers AES-256-GCM\ntun-mtu {mtu}\nfast-io\nsndbuf 393216\nrcvbuf 393216\n"
            "txqueuelen 4000\n")


def knock(plan: Plan, addresses: Sequence[object], protocol: str, port: int,
          seconds: float) -> bool:
    """Whether the client reaches the server itself there, so that no load goes astray."""
    server, client = (end.host.remote for end in plan.ends)
    token = secrets.token_hex(8)
    server.ask("answer_knocks", str(addresses[0]), protocol, port, token)
    answered = client.ask("knock", str(addresses[1]), str(addresses[0]), protocol, port, token,
                          seconds)
    server.ask("stop_answering")
    return bool(answered)


def how_to_open(plan: Plan) -> str:
    ports = f"{plan.port}-{plan.port + 1}"
    return (f"If a firewall is in the way, open UDP ports {ports} and TCP port {plan.port + 1} on "
            f"{plan.ends[0].host.name}, for every interface, and in any cloud's security group. "
            f"With ufw: `ufw allow {plan.port}/udp; ufw allow {plan.port + 1}`. With firewalld: "
            f"`firewall-cmd --add-port={ports}/udp --add-port={plan.port + 1}/tcp`")


def _load_module(host: Host, module: str, kind: str) -> None:
    if not host.has_loaded(module):
        steps = host.remote.run("modprobe", "--show-depends", module).out
        needed = dict.fromkeys(name.replace("-", "_")
                               for name in re.findall(r"^insmod .*/([\w-]+)\.ko", steps, re.M))
        host.remote.ask("on_release", UNLOAD, [kind, *(name for name in reversed(needed)
                                                       if not host.has_loaded(name))])
        host.remote.run("modprobe", module)


def _new_certificate(host: Host) -> str:
    host.remote.ask("keep", "tls", ["openssl", "genpkey", "-algorithm", "EC", "-pkeyopt",
                                    "ec_paramgen_curve:P-256"])
    return host.remote.run("openssl", "req", "-x509", "-key", INPUT, "-days", 1, "-subj",
                           "/CN=penstock-bench", text=[{"secret": "tls"}]).out


def _fingerprint(certificate: str) -> str:
    return hashlib.sha256(base64.b64decode(certificate.split("-----")[2])).digest().hex(":")


@dataclass
class Penstock:
    """One of the run's own daemons."""
    host: Host
    pid: int

    def ctl(self, *words: object) -> list[object]:
        return ["nsenter", "-t", self.pid, "-m", "penstockctl", "--pid", self.pid, *words]

    def status(self) -> Any:
        return self.host.remote.run(*self.ctl("status", "--json")).json()


class Way:
    """The bare link, and the base of the others."""
    subject = "Bare link"
    path = ""  # as Penstock's status names it

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.addresses = [str(end.address) for end in plan.ends]
        self.penstocks: list[Penstock] = []

    def lacks(self, end: End) -> str:
        """Why it cannot be measured at this end, if so."""
        return ""

    def effect(self) -> str:
        return "nothing is set up"

    def start(self) -> str:
        """Returns how it is known to be what it claims."""
        return "No tunnel."


class Tunnel(Way):
    def kind(self, host: Host) -> str:
        """Of its device, as `ip link` has it."""
        return "tun"

    def connect(self) -> None:
        raise NotImplementedError

    def start(self) -> str:
        plan = self.plan
        self.addresses = [end.inner for end in plan.ends]
        self.connect()
        for end, other in zip(plan.ends, reversed(plan.ends)):
            kind = end.host.ip("-details link show", plan.device)[0]["linkinfo"]["info_kind"]
            if kind != self.kind(end.host):
                raise Failure(f"the device on {end.host.name} is of the kind {kind}, "
                              f"and not {self.kind(end.host)}")
            if end.host.way_to(other.inner, end.inner) != plan.device:
                raise Failure(f"a routing rule on {end.host.name} keeps {other.inner} out of "
                              "the tunnel")
        if not knock(plan, self.addresses, "TCP", plan.port + 1, plan.options.timeout / 2):
            raise Failure(f"nothing comes through the tunnel. {how_to_open(plan)}")
        return f"The kernel says that the device is of the kind {kind}."

    def delete_later(self, host: Host) -> None:
        host.remote.ask("on_release", 'ip link delete "$1"', [self.plan.device])


class OpenVPN(Tunnel):
    subject = "OpenVPN"
    command = ["openvpn"]

    @staticmethod
    def version(host: Host) -> tuple[int, ...]:
        found = re.match(r"OpenVPN (\d+)\.(\d+)", host.openvpn)
        return tuple(map(int, found.groups())) if found else ()

    def lacks(self, end: End) -> str:
        if "Penstock" in end.host.openvpn:
            return f"the openvpn on {end.host.name} is Penstock"
        return f"{end.host.name} has no OpenVPN 2.6 or later" * (self.version(end.host) < (2, 6))

    def effect(self) -> str:
        return "a daemon at each end"

    def settings(self, end: End) -> str:
        return "setenv opt disable-dco"

    def outer(self, end: End) -> str:
        return str(end.address)

    def connect(self) -> None:
        plan = self.plan
        certificates = [_new_certificate(end.host) for end in plan.ends]
        server = self.outer(plan.ends[0])
        roles = [f"topology subnet\nserver {plan.network.network_address} {plan.network.netmask}\n"
                 "dh none", f"client\nroute-nopull\nremote {server}"]
        for index, end in enumerate(plan.ends):
            remote = end.host.remote
            self.delete_later(end.host)
            config = "\n".join([
                roles[index], f"dev {plan.device}", "dev-type tun", f"local {self.outer(end)}",
                f"proto udp{6 if ':' in server else 4}", f"port {plan.port}", "verb 1",
                "mute-replay-warnings", "setenv opt dns-updown disable", tuned(plan.mtu),
                self.settings(end),
                f"peer-fingerprint {_fingerprint(certificates[1 - index])}",
                f"<cert>\n{certificates[index]}</cert>\n<key>\n"])
            pid = remote.start(*self.command, "--config", "stdin",
                               text=[config, {"secret": "tls"}, "</key>\n"])
            done = remote.wait(pid, words=READY)
            if done.status is not None or READY not in done.out + done.err:
                raise Failure(f"the daemon on {remote.name} "
                              f"{'is not ready' if done.status is None else 'ended'}: "
                              f"{done.complaint}")
            if self.path:
                self.penstocks.append(Penstock(end.host, pid))


class KernelOpenVPN(OpenVPN):
    subject = "OpenVPN, kernel module"

    def module(self, host: Host) -> tuple[str, str]:
        """Its name, and the kind of its devices."""
        return ("ovpn", "ovpn") if self.version(host) >= (2, 7) else ("ovpn_dco_v2", "ovpn-dco")

    def lacks(self, end: End) -> str:
        host, module = end.host, self.module(end.host)[0]
        return super().lacks(end) or (
            f"the OpenVPN on {host.name} was built without DCO" if "[DCO]" not in host.openvpn else
            "" if host.has_module(module) else f"{host.name} has no module {module}")

    def effect(self) -> str:
        return "the same, and the module is loaded for the while if need be"

    def settings(self, end: End) -> str:
        return ""

    def kind(self, host: Host) -> str:
        return self.module(host)[1]

    def connect(self) -> None:
        for end in self.plan.ends:
            _load_module(end.host, *self.module(end.host))
        super().connect()


class WireGuard(Tunnel):
    subject = "WireGuard, kernel"

    def kind(self, host: Host) -> str:
        return "wireguard"

    def lacks(self, end: End) -> str:
        return (f"{end.host.name} has no wireguard-tools" if "wg" not in end.host.programs else
                "" if end.host.has_module("wireguard") else
                f"{end.host.name} has no module wireguard")

    def effect(self) -> str:
        return "a device at each end, and the module is loaded for the while if need be"

    def connect(self) -> None:
        plan, keys = self.plan, []
        for end in plan.ends:
            end.host.remote.ask("keep", "wg", ["wg", "genkey"])
            key = end.host.remote.run("wg", "pubkey", text=[{"secret": "wg"}]).out
            keys.append(base64.b64encode(base64.b64decode(key)).decode())  # and so nothing else
        for end, other, key in zip(plan.ends, reversed(plan.ends), reversed(keys)):
            _load_module(end.host, "wireguard", "wireguard")
            self.delete_later(end.host)
            run = end.host.remote.run
            peer = f"[{other.address}]" if ":" in str(other.address) else other.address
            run("ip", "link", "add", plan.device, "mtu", plan.mtu, "type", "wireguard")
            run("wg", "setconf", plan.device, INPUT, text=[
                f"[Interface]\nListenPort = {plan.port}\nPrivateKey = ", {"secret": "wg"},
                f"[Peer]\nPublicKey = {key}\nEndpoint = {peer}:{plan.port}\n"
                f"AllowedIPs = {other.inner}\n"])
            run("ip", "address", "add", f"{end.inner}/{plan.network.prefixlen}", "dev", plan.device)
            run("ip", "link", "set", plan.device, "up")


class Sockets(OpenVPN):
    subject = "Penstock, sockets"
    path = "socket"
    command = [*OWN_RUN, "penstock"]
    dataplane = "socket"

    def lacks(self, end: End) -> str:
        return "" if end.host.penstock else f"{end.host.name} has no Penstock"

    def settings(self, end: End) -> str:
        cores = self.plan.options.cores
        return f"dataplane {self.dataplane}\n" + (
            f"dataplane-cores {cores[end is self.plan.ends[1]]}\n" if cores else "")


class Xdp(Sockets):
    subject = "Penstock, AF_XDP"
    path = "af_xdp"
    command = [*OWN_RUN, "env", "PENSTOCK_NO_DETOUR=1", "penstock"]
    dataplane = "auto"  # `xdp` may take generic mode, which leaves the NIC's LRO off

    def lacks(self, end: End) -> str:
        taken = [name for name in sorted(end.links) if "xdp" in end.host.links[name]]
        return super().lacks(end) or (
            f"{taken[0]} on {end.host.name} has an XDP program already" if taken else "")

    def effect(self) -> str:
        return "attaches an XDP program to " + " and ".join(
            f"{', '.join(sorted(end.links))} on {end.host.name}" for end in self.plan.ends) + \
            "; a driver may reset the link for some seconds when it comes and goes"


class Dpdk(Sockets):
    subject = "Penstock, DPDK"
    path = "dpdk"

    def lacks(self, end: End) -> str:
        return super().lacks(end) or self.plan.no_dpdk

    def effect(self) -> str:
        return "takes over " + " and ".join(
            f"{end.dpdk_device.partition(',')[0]} on {end.host.name} as {end.dpdk_address}" +
            "".join(f" (which cuts off {name})" for name in end.dpdk_links)
            for end in self.plan.ends) + f", each mirrored as {self.plan.mirror}, and fills them"

    def connect(self) -> None:
        # A driver that works through the kernel's interface leaves its own settings on it.
        for end in self.plan.ends:
            for name in end.dpdk_links & set(end.host.links):
                link = end.host.links[name]
                end.host.remote.ask("on_release", 'ip link set "$@"', [
                    "dev", name, "mtu", str(link["mtu"]), "up" if "UP" in link["flags"] else "down",
                    "promisc", "on" if "PROMISC" in link["flags"] else "off",
                    "allmulticast", "on" if "ALLMULTI" in link["flags"] else "off"])
        super().connect()

    def outer(self, end: End) -> str:
        assert end.dpdk_address
        return str(end.dpdk_address.ip)

    def settings(self, end: End) -> str:
        return (f"{super().settings(end)}"
                f"dpdk-port {self.plan.mirror} {end.dpdk_device} {end.dpdk_address}")


WAYS: dict[str, type[Way]] = {"bare": Way, "openvpn": OpenVPN, "dco": KernelOpenVPN,
                              "wireguard": WireGuard, "socket": Sockets, "xdp": Xdp, "dpdk": Dpdk}
