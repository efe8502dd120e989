"""Seeded random traffic through a Gateway, made and captured packet by packet at both ends."""

import collections
import ipaddress
import random
import socket
import struct
from dataclasses import dataclass, field

from .frames import ETH_P_ALL, checksum
from .offload import Gateway
from .process import PATIENCE
from .traffic import SO_RCVBUFFORCE

TCP, UDP = socket.IPPROTO_TCP, socket.IPPROTO_UDP
FIN, SYN, RST, PSH, ACK, URG, ECE = 1, 2, 4, 8, 16, 32, 64
BATCH = 12
DEVICES = ("tun0", "eth0")  # at the client and on the internet
End = tuple[str, int]

# Masquerade, SNAT to another port, a port forwarded to the client, and no NAT for host 77.
RULES = """
    table inet nat {
        chain in { type nat hook prerouting priority -100
            meta l4proto { tcp, udp } th dport 8080 dnat ip to 10.8.0.2:80
            meta l4proto { tcp, udp } th dport 8080 dnat ip6 to [fd00:8::1000]:80; }
        chain out { type nat hook postrouting priority 100
            ip daddr 203.0.113.77 accept; ip6 daddr 2001:db8:9::77 accept
            meta l4proto { tcp, udp } th sport 5001 snat ip to 192.0.2.1:45001
            meta l4proto { tcp, udp } th sport 5001 snat ip6 to [2001:db8::1]:45001
            oifname != "tun0" ip saddr 10.8.0.0/24 masquerade
            oifname != "tun0" ip6 saddr fd00:8::/64 masquerade; }
        chain through { type filter hook forward priority 0; policy drop
            tcp flags syn tcp option maxseg size set rt mtu
            ct state established,related accept
            iifname "tun0" ct state new accept
            ct status dnat accept; }; }
"""


def _packed(*addresses: str) -> bytes:
    return b"".join(ipaddress.ip_address(address).packed for address in addresses)


def _summed(source: str, destination: str, protocol: int, body: bytes, at: int) -> bytes:
    total = checksum(_packed(source, destination) + struct.pack("!HH", protocol, len(body)) + body)
    # Only UDP writes a sum of nothing as all ones.
    return body[:at] + struct.pack("!H", total if protocol == UDP else total % 0xffff) + \
        body[at + 2:]


def ip_packet(source: str, destination: str, protocol: int, body: bytes, *, ttl: int = 64,
              tos: int = 0, number: int = 0, fragment: int = 0x4000, options: bytes = b"") -> bytes:
    addresses = _packed(source, destination)
    if ":" in source:
        return struct.pack("!IHBB", 6 << 28 | tos << 20 | number, len(body), protocol, ttl) + \
            addresses + body
    start = struct.pack("!BBHHHBB", 0x45 + len(options) // 4, tos, 20 + len(options) + len(body),
                        number, fragment, ttl, protocol)
    return start + struct.pack("!H", checksum(start + addresses + options) % 0xffff) + \
        addresses + options + body


@dataclass
class Connection:
    """`ends` has a source and a destination for each direction, out and then in."""
    protocol: int
    ends: tuple[tuple[End, End], tuple[End, End]]
    opener: int
    next: list[int] = field(default_factory=lambda: [0xffff0000, 1000])
    heard: list[int] = field(default_factory=lambda: [0, 0])

    def body(self, way: int, payload: bytes = b"", flags: int = ACK) -> bytes:
        (source, source_port), (destination, port) = self.ends[way]
        if self.protocol == UDP:
            header = struct.pack("!HHHH", source_port, port, 8 + len(payload), 0)
            return _summed(source, destination, UDP, header + payload, 6)
        options = b"\2\4\5\xb4\1\3\3\7" if flags & SYN else b""
        header = struct.pack("!HHIIBBH4x", source_port, port, self.next[way] % 2**32,
                             self.heard[1 - way] % 2**32, 0x50 + 4 * len(options), flags, 60000)
        self.next[way] += len(payload) + bool(flags & (SYN | FIN))
        return _summed(source, destination, TCP, header + options + payload, 16)

    def packet(self, way: int, body: bytes, options: bytes = b"", **fields: int) -> bytes:
        return ip_packet(self.ends[way][0][0], self.ends[way][1][0], self.protocol, body,
                         options=options, **fields)


def _connections() -> list[Connection]:
    made = []
    for client, server, net in (("10.8.0.2", "192.0.2.1", "203.0.113."),
                                ("fd00:8::1000", "2001:db8::1", "2001:db8:9::")):
        for protocol in (TCP, UDP):
            for inner, outer, far, opener in (
                    ((client, 5000), (server, 5000), (net + "20", 443), 0),
                    ((client, 5001), (server, 45001), (net + "21", 443), 0),
                    ((client, 80), (server, 8080), (net + "22", 6000), 1),
                    ((client, 5002), (client, 5002), (net + "77", 443), 0)):
                made.append(Connection(protocol, ((inner, far), (far, outer)), opener))
    return made


def _error_about(connection: Connection) -> bytes:
    """From a router far away: the packet that the server sent on was too big."""
    (far, far_port), (outer, port) = connection.ends[1]
    quoted = ip_packet(outer, far, connection.protocol, struct.pack("!HH16x", port, far_port))
    if ":" in far:
        return ip_packet("2001:db8:9::1", outer, 58, _summed(
            "2001:db8:9::1", outer, 58, struct.pack("!BBHI", 2, 0, 0, 1280) + quoted, 2))
    body = struct.pack("!HH", 0, 1200) + quoted
    return ip_packet("203.0.113.1", outer, 1, b"\3\4" + struct.pack("!H", checksum(b"\3\4" + body))
                     + body)


def _random_packets(chance: random.Random, connection: Connection, way: int) -> list[bytes]:
    ipv4 = ":" not in connection.ends[0][0][0]
    oddity = chance.choice(["ttl", "big", "options", "fragments", "unsummed", "error", "urgent"]
                           + [""] * 40)
    # The route out has an MTU of 1300, and the tunnel one of 1400.
    headers = (20 if ipv4 else 40) + (20 if connection.protocol == TCP else 8)
    size = chance.choice([0, 1, chance.randrange(1200), (1300, 1400)[way] - headers])
    size = (1300, 1400)[way] - headers + chance.randint(1, 40) if oddity == "big" else size
    if oddity == "error" and way == 1:
        return [_error_about(connection)]
    body = connection.body(way, chance.randbytes(size), ACK | chance.choice([0, PSH, ECE]) |
                           (URG if oddity == "urgent" else 0))
    fields = {"ttl": 1 if oddity == "ttl" else chance.choice([2, 64, 255]),
              "tos": chance.randrange(256), "number": chance.randrange(1, 1 << 16),
              "fragment": chance.choice([0, 0x4000])}
    if oddity == "unsummed" and ipv4 and connection.protocol == UDP:
        body = body[:6] + b"\0\0" + body[8:]
    if oddity == "fragments" and ipv4 and len(body) > 64:
        return [connection.packet(way, body[:48], b"", **fields | {"fragment": 0x2000}),
                connection.packet(way, body[48:], b"", **fields | {"fragment": 6})]
    return [connection.packet(way, body, b"\1\1\1\0" if oddity == "options" else b"", **fields)]


def _is_ours(packet: bytes) -> bool:
    """Not the tunnel's own, nor a neighbour's business."""
    if packet[0] >> 4 == 4:
        return _packed("198.51.100.2") not in packet[12:20]
    return packet[24] != 0xff and not (packet[6] == 58 and packet[40] >= 128)


def _comparable(packet: bytes) -> bytes:
    """Without what a kernel makes up for an ICMP error of its own."""
    if packet[0] >> 4 == 4:
        return packet[:4] + packet[6:10] + packet[12:] if packet[9] == 1 else packet
    return packet[4:] if packet[6] == 58 else packet


class Replay:
    """Make the gateway with RULES, and with `tun-mtu 1400`."""

    def __init__(self, site: Gateway) -> None:
        server, near, far = site.server.host, site.client.host, site.internet
        for name, value in (("ipv4.icmp_ratemask", "0"), ("ipv6.icmp.ratemask", "\n")):
            server.sysctl(f"net.{name}", value)
        server.ip("route add 203.0.113.0/24 via 192.0.2.254 mtu 1300",
                  "route add 2001:db8:9::/64 via 2001:db8::254 mtu 1300")
        # The ends' own kernels keep out of it.
        near.nft('table inet quiet { chain in { type filter hook prerouting priority -500;'
                 ' iifname "tun0" drop; }; }')
        far.nft("table inet quiet { chain in { type filter hook prerouting priority -500;"
                " ip daddr 203.0.113.0/24 drop; ip6 daddr 2001:db8:9::/64 drop; }; }")
        self._macs = bytes.fromhex((server.mac() + far.mac()).replace(":", ""))
        self._ends = [host.socket(socket.AF_PACKET, socket.SOCK_RAW) for host in (near, far)]
        for end, device in zip(self._ends, DEVICES):
            end.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 8 << 20)
            end.bind((device, ETH_P_ALL))
            end.settimeout(PATIENCE)
        self._arrived: list[collections.Counter[bytes]] = [collections.Counter() for _ in DEVICES]
        self._connections = _connections()
        self._marker = Connection(UDP, ((("10.8.0.2", 9), ("203.0.113.77", 9)),
                                        (("203.0.113.77", 9), ("10.8.0.2", 9))), 0)
        self._markers = 0

    def _send(self, way: int, packet: bytes) -> None:
        kind = 0x800 if packet[0] >> 4 == 4 else 0x86dd
        link = self._macs + struct.pack("!H", kind) if way else b""
        self._ends[way].sendto(link + packet, (DEVICES[way], kind))

    def _receive(self, way: int) -> bytes:
        frame, (_, kind, direction, *_) = self._ends[1 - way].recvfrom(2000)
        packet = frame if way else frame[14:]
        if direction != socket.PACKET_OUTGOING and kind in (0x800, 0x86dd) and _is_ours(packet):
            self._arrived[way][_comparable(packet)] += 1
        return packet

    def _settle(self) -> None:
        """What was sent before has then passed the server."""
        for way in (0, 1):
            self._markers += 1
            mark = b"marker %d." % self._markers
            self._send(way, self._marker.packet(way, self._marker.body(way, mark)))
            while not self._receive(way).endswith(mark):
                pass
        for connection in self._connections:
            connection.heard = list(connection.next)

    def _step(self, by_opener: bool, flags: int) -> None:
        for connection in self._connections:
            way = connection.opener if by_opener else 1 - connection.opener
            self._send(way, connection.packet(way, connection.body(way, flags=flags)))
        self._settle()

    def open(self) -> None:
        for by_opener, flags in ((True, SYN), (False, SYN | ACK), (True, ACK)):
            self._step(by_opener, flags)

    def run(self, seed: int, count: int) -> None:
        chance = random.Random(seed)
        for _ in range(count // BATCH):
            for _ in range(BATCH):
                connection, way = chance.choice(self._connections), chance.randrange(2)
                for packet in _random_packets(chance, connection, way):
                    self._send(way, packet)
            self._settle()

    def close(self) -> list["collections.Counter[bytes]"]:
        """Returns what the internet and the client have received."""
        for by_opener, flags in ((True, FIN | ACK), (False, FIN | ACK), (True, ACK)):
            self._step(by_opener, flags)
        self._settle()
        for end in self._ends:
            end.close()
        return self._arrived
