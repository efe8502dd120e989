"""One tunnel's cipher work, shared among threads, against a stock peer."""

import os
import signal
import socket
from pathlib import Path

import pytest

from harness import PENSTOCK, STOCK, Roles, wait_for, wait_reachable
from harness.traffic import SO_RCVBUFFORCE

CPUS = sorted(os.sched_getaffinity(0))
BURST, SIZE = 900, 1300
# More workers than a small machine has CPUs. The stock peer takes no packet that comes late.
SETTINGS = f"""
    setenv opt dataplane-cores {",".join(str(CPUS[n % len(CPUS)]) for n in range(5))}
    setenv opt dataplane socket
    txqueuelen 2000
    rcvbuf 4000000
    replay-window 1
    verb 4
"""


def helped(daemon):
    return sum(worker["helped_packets"] for worker in daemon.status()["workers"])


def overflows(host):
    with host.entered():
        names, values = (line.split() for line in
                         Path("/proc/thread-self/net/snmp").read_text().splitlines()
                         if line.startswith("Udp:"))
    return int(values[names.index("RcvbufErrors")])


def taken(daemon):
    return daemon.host.ip_json(f"-s link show {daemon.device}")[0]["stats64"]["tx"]["packets"]


def burst(t, source, target):
    """The dataplane is stopped while it is sent, so that its worker wakes up far behind."""
    with source.host.socket(kind=socket.SOCK_DGRAM) as sender, \
            target.host.socket(kind=socket.SOCK_DGRAM) as receiver:
        receiver.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20)
        receiver.bind((target.address(), 0))
        receiver.setblocking(False)
        dataplane = t.penstock.children()["dataplane"]
        lost, before = overflows(target.host), taken(source)
        filler, numbers = os.urandom(SIZE), []
        os.kill(dataplane, signal.SIGSTOP)
        try:
            for number in range(BURST):
                sender.sendto(number.to_bytes(4, "big") + filler, receiver.getsockname())
            wait_for(lambda: source is t.penstock or taken(source) >= before + BURST, "the sender")
        finally:
            os.kill(dataplane, signal.SIGCONT)

        def has_all():
            try:
                while data := receiver.recv(2000):
                    assert data[4:] == filler
                    numbers.append(int.from_bytes(data[:4], "big"))
            except BlockingIOError:
                pass
            # A socket that overflows is no loss of ours, and may count many packets as one.
            return len(numbers) == BURST or overflows(target.host) > lost
        wait_for(has_all, "the burst")
        assert numbers == sorted(set(numbers))


def share_both_ways(t):
    wait_reachable(t.client.host, t.server.address())
    for ends in (t.penstock, t.stock), (t.stock, t.penstock):
        before = helped(t.penstock)
        wait_for(lambda: burst(t, *ends) or helped(t.penstock) > before, "a batch to be shared", 90)
    assert t.stock.count(r"bad packet ID|Replay-window backtrack|PID_ERR|Decrypt packet error") == 0
    assert [t.penstock.drops(reason) for reason in ("replay", "authentication")] == [0, 0]


@pytest.mark.parametrize("roles, cipher", [(Roles(PENSTOCK, STOCK), "AES-256-CBC"),
                                           (Roles(STOCK, PENSTOCK), "CHACHA20-POLY1305")], ids=str)
def test_shared_batches_keep_their_order(lab, roles, cipher):
    share_both_ways(lab.tunnel(roles, both=f"{SETTINGS}\ndata-ciphers {cipher}"))


def test_sharing_goes_on_after_an_upgrade_and_a_crash(lab):
    """The stock peer would refuse a packet id, and so a nonce, that came twice under one key."""
    t = lab.tunnel(Roles(PENSTOCK, STOCK), both=f"{SETTINGS}\ndata-ciphers AES-256-GCM")
    share_both_ways(t)
    t.server.ctl("upgrade")
    share_both_ways(t)
    t.server.kill_child("dataplane")
    share_both_ways(t)


@pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
def test_by_default_two_cpus_get_a_worker_and_a_helper(lab):
    server = lab.server(PENSTOCK, lab.host("server"),
                        prefix=["taskset", "-c", f"{CPUS[0]},{CPUS[1]}"])
    tasks = Path(f"/proc/{server.children()['dataplane']}/task").iterdir()
    names = [(task / "comm").read_text().strip() for task in tasks]
    assert sorted(name for name in names if name.startswith(("worker", "helper"))) == [
        "helper-0", "worker-0"]
