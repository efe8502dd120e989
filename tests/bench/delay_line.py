"""A long, slow line between eth0 and eth1: `delay_line.py BITS_PER_SECOND ROUND_TRIP_SECONDS`.

It delays each frame, as a real line does, behind a queue of one round trip.
"""

import collections
import contextlib
import select
import socket
import sys
import time

ETH_P_ALL = 3
SO_RCVBUFFORCE = 33


def _open(device: str) -> socket.socket:
    end = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, 0)
    end.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20)
    end.bind((device, ETH_P_ALL))
    return end


class Direction:
    def __init__(self, source: socket.socket, target: socket.socket, rate: float,
                 round_trip: float) -> None:
        self.source, self.target, self.rate, self.round_trip = source, target, rate, round_trip
        self.free_at = 0.0  # when the line will have sent all that is queued
        self.frames: collections.deque[tuple[float, bytes]] = collections.deque()

    def move(self) -> None:
        now = time.monotonic()
        with contextlib.suppress(BlockingIOError):
            while frame := self.source.recv(2048):
                if self.free_at - now < self.round_trip:
                    self.free_at = max(self.free_at, now) + 8 * len(frame) / self.rate
                    self.frames.append((self.free_at + self.round_trip / 2, frame))
        while self.frames and self.frames[0][0] <= now:
            with contextlib.suppress(OSError):
                self.target.send(self.frames.popleft()[1])


def main() -> None:
    rate, round_trip = map(float, sys.argv[1:])
    ends = [_open("eth0"), _open("eth1")]
    directions = [Direction(ends[side], ends[1 - side], rate, round_trip) for side in (0, 1)]
    while True:
        if any(direction.frames for direction in directions):
            time.sleep(0.001)
        else:
            select.select(ends, [], [])
        for direction in directions:
            direction.move()


if __name__ == "__main__":
    main()
