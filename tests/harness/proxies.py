"""HTTP and SOCKS 5 proxies that run in threads, on one of a lab's hosts."""

import base64
import contextlib
import hashlib
import re
import select
import socket
import struct
import threading
from typing import Callable, Optional

from .network import Host

USERNAME, PASSWORD = "alice", "open sesame"


def _read(connection: socket.socket, size: int) -> bytes:
    data = connection.recv(size, socket.MSG_WAITALL) if size else b""
    if len(data) < size:
        raise ConnectionError("closed early")
    return data


def _md5(*parts: str) -> str:
    return hashlib.md5(":".join(parts).encode()).hexdigest()


class Proxy:
    """Serves for the length of a `with` block. `names` is all the DNS that it knows."""

    def __init__(self, host: Host, port: int, names: Optional[dict[str, str]] = None) -> None:
        self.requests: list[str] = []
        self._host, self._names = host, names or {}
        self._listener = host.socket()
        self._listener.bind(("", port))
        self._listener.listen()

    def __enter__(self) -> "Proxy":
        self._spawn(self._accept)
        return self

    def __exit__(self, *exception: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @staticmethod
    def _spawn(work: Callable[..., None], *arguments: object) -> None:
        def run() -> None:
            with contextlib.suppress(OSError):
                work(*arguments)
        threading.Thread(target=run, daemon=True).start()

    def _accept(self) -> None:
        while True:
            self._spawn(self._serve_and_close, self._listener.accept()[0])

    def _serve_and_close(self, client: socket.socket) -> None:
        with client:
            self.serve(client)

    def serve(self, client: socket.socket) -> None:
        raise NotImplementedError

    def _address(self, name: str) -> str:
        address = self._names.get(name, name)
        socket.inet_aton(address)  # refuses a name, which must not reach a real resolver
        return address

    def _splice(self, client: socket.socket, name: str, port: int, greeting: bytes) -> None:
        with self._host.socket() as server:
            server.connect((self._address(name), port))
            client.sendall(greeting)
            while True:
                for end in select.select([client, server], [], [])[0]:
                    data = end.recv(1 << 16)
                    if not data:
                        return
                    (server if end is client else client).sendall(data)


class HttpProxy(Proxy):
    def __init__(self, host: Host, scheme: str = "", names: Optional[dict[str, str]] = None):
        """On port 3128. `scheme` is the authentication to demand: "", "Basic" or "Digest"."""
        super().__init__(host, 3128, names)
        self._scheme = scheme

    def _admits(self, request: str) -> bool:
        given = re.search(rf"^Proxy-Authorization: {self._scheme} (.*)\r$", request, re.MULTILINE)
        if not self._scheme or not given:
            return not self._scheme
        if self._scheme == "Basic":
            return base64.b64decode(given[1]).decode() == f"{USERNAME}:{PASSWORD}"
        field: dict[str, str] = dict(re.findall(r'(\w+)="?([^",]*)', given[1]))
        return field["opaque"] == "o" and field["response"] == _md5(
            _md5(USERNAME, "lab", PASSWORD), "n0nce", field["nc"], field["cnonce"], "auth",
            _md5("CONNECT", request.split()[1]))

    def serve(self, client: socket.socket) -> None:
        while True:
            request = ""
            while not request.endswith("\r\n\r\n"):
                request += _read(client, 1).decode()
            self.requests.append(request)
            if self._admits(request):
                break
            client.sendall("HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\nProxy-Authenticate: "
                           f'{self._scheme} realm="lab", nonce="n0nce", qop="auth", opaque="o"'
                           "\r\n\r\n".encode())
        name, port = request.split()[1].rsplit(":", 1)
        self._splice(client, name, int(port), b"HTTP/1.1 200 Connected\r\nVia: lab\r\n\r\n")


class SocksProxy(Proxy):
    def __init__(self, host: Host, password: bool = False, names: Optional[dict[str, str]] = None):
        """On port 1080."""
        super().__init__(host, 1080, names)
        self._method = 2 if password else 0

    def _admits(self, client: socket.socket) -> bool:
        offered = self._method in _read(client, _read(client, 2)[1])
        client.sendall(bytes([5, self._method if offered else 0xff]))
        if not offered or not self._method:
            return offered
        username = _read(client, _read(client, 2)[1]).decode()
        right = (username, _read(client, _read(client, 1)[0]).decode()) == (USERNAME, PASSWORD)
        client.sendall(bytes([1, not right]))
        return right

    def serve(self, client: socket.socket) -> None:
        if not self._admits(client):
            return
        _, command, _, kind = _read(client, 4)
        name = (socket.inet_ntoa(_read(client, 4)) if kind == 1
                else _read(client, _read(client, 1)[0]).decode())
        port, = struct.unpack("!H", _read(client, 2))
        self.requests.append(f"{command} {name} {port}")
        if command == 1:
            self._splice(client, name, port, b"\5\0\0\1" + bytes(6))
        else:
            self._relay(client)

    def _relay(self, client: socket.socket) -> None:
        def encode(address: tuple[str, int]) -> bytes:
            return b"\1" + socket.inet_aton(address[0]) + struct.pack("!H", address[1])

        with self._host.socket(kind=socket.SOCK_DGRAM) as near, \
                self._host.socket(kind=socket.SOCK_DGRAM) as far:
            near.bind((client.getsockname()[0], 0))
            client.sendall(b"\5\0\0" + encode(near.getsockname()))
            while client not in (ready := select.select([client, near, far], [], [])[0]):
                if near in ready:
                    data, caller = near.recvfrom(1 << 16)
                    far.sendto(data[10:], (socket.inet_ntoa(data[4:8]), data[8] << 8 | data[9]))
                if far in ready:
                    data, sender = far.recvfrom(1 << 16)
                    near.sendto(bytes(3) + encode(sender) + data, caller)
