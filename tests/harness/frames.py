"""Capturing, changing and injecting Ethernet frames.

A capture on Penstock's own interface misses what XDP takes: capture at the other end of the link.
"""

import contextlib
import ipaddress
import socket
import struct
from dataclasses import dataclass
from typing import Optional

from .network import Host
from .traffic import SO_RCVBUFFORCE

ETH_P_ALL = 3
DATA_OPCODES = (6, 9)


def checksum(data: bytes) -> int:
    """The Internet checksum."""
    return 0xffff - int.from_bytes(data + b"\0" * (len(data) % 2), "big") % 0xffff


@dataclass(frozen=True)
class Datagram:
    """A UDP datagram in a frame. Change one with dataclasses.replace(); bytes() makes the frame."""
    source_mac: bytes
    destination_mac: bytes
    source: str
    destination: str
    source_port: int
    destination_port: int
    payload: bytes
    tos: int = 0

    @property
    def opcode(self) -> int:
        return self.payload[0] >> 3 if self.payload else 0

    @property
    def key_id(self) -> int:
        return self.payload[0] & 7

    @property
    def is_data(self) -> bool:
        return self.opcode in DATA_OPCODES

    @staticmethod
    def parse(frame: bytes) -> Optional["Datagram"]:
        """None for anything but an untagged, unfragmented UDP datagram."""
        kind, packet = frame[12:14], frame[14:]
        if kind == b"\x08\x00" and packet[9] == 17 and not (packet[6] & 0x3f or packet[7]):
            source, destination, udp = packet[12:16], packet[16:20], packet[(packet[0] & 15) * 4:]
            tos = packet[1]
        elif kind == b"\x86\xdd" and packet[6] == 17:
            source, destination, udp = packet[8:24], packet[24:40], packet[40:]
            tos = int.from_bytes(packet[:2], "big") >> 4 & 0xff
        else:
            return None
        source_port, destination_port, length = struct.unpack("!HHH", udp[:6])
        return Datagram(frame[6:12], frame[:6], str(ipaddress.ip_address(source)),
                        str(ipaddress.ip_address(destination)), source_port, destination_port,
                        udp[8:length], tos)

    def __bytes__(self) -> bytes:
        addresses = b"".join(ipaddress.ip_address(address).packed
                             for address in (self.source, self.destination))
        length = 8 + len(self.payload)
        udp = struct.pack("!HHH", self.source_port, self.destination_port, length)
        total = checksum(addresses + struct.pack("!HH", 17, length) + udp + self.payload)
        if len(addresses) == 8:
            start = struct.pack("!BBHIBB", 0x45, self.tos, 20 + length, 0, 64, 17)
            header = b"\x08\x00" + start + struct.pack("!H", checksum(start + addresses))
        else:
            header = b"\x86\xdd" + struct.pack("!IHBB", 6 << 28 | self.tos << 20, length, 17, 64)
        return (self.destination_mac + self.source_mac + header + addresses + udp +
                struct.pack("!H", total) + self.payload)


class Capture:
    """Records a device's frames, in both directions, for the length of a `with` block."""

    def __init__(self, host: Host, device: str = "eth0") -> None:
        self._frames: list[tuple[bytes, bool]] = []
        self._socket = host.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 64 << 20)
        self._socket.bind((device, ETH_P_ALL))
        self._socket.setblocking(False)

    def __enter__(self) -> "Capture":
        return self

    def __exit__(self, *exception: object) -> None:
        self.frames()
        self._socket.close()

    def frames(self, outgoing: Optional[bool] = None) -> list[bytes]:
        """All so far, or only those that the host sent (True) or received (False)."""
        with contextlib.suppress(OSError):
            while True:
                frame, address = self._socket.recvfrom(1 << 17)
                self._frames.append((frame, address[2] == socket.PACKET_OUTGOING))
        return [frame for frame, sent in self._frames if outgoing in (None, sent)]

    def datagrams(self, outgoing: Optional[bool] = None) -> list[Datagram]:
        return [found for found in map(Datagram.parse, self.frames(outgoing)) if found]


def inject(host: Host, *frames: "bytes | Datagram", device: str = "eth0") -> None:
    """Sends frames out of a device just as they are. On a TUN device they are bare IP packets."""
    with host.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        raw.bind((device, 0))
        for frame in frames:
            raw.send(bytes(frame))
