"""A child that hangs is replaced, and one that is only idle is not."""

import contextlib
import ctypes
import os
import signal
from pathlib import Path

import pytest

from harness import PENSTOCK, READY, SERVER_INNER, STOCK, Roles, UdpStream, wait_for, wait_reachable

LIBC = ctypes.CDLL(None, use_errno=True)
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000


def threads(pid):
    return {int(task.name): (task / "comm").read_text().strip()
            for task in Path(f"/proc/{pid}/task").iterdir()}


def hold(thread):
    """Stops one thread of a child."""
    for request in (PTRACE_SEIZE, PTRACE_INTERRUPT):
        assert LIBC.ptrace(request, thread, None, None) == 0, os.strerror(ctypes.get_errno())


@pytest.mark.lengthy
def test_hung_children_are_replaced(lab):
    """Several daemons at once, since each takes its whole deadline."""
    tunnels = [lab.tunnel(Roles(PENSTOCK, STOCK), "keepalive 10 300") for _ in range(3)]
    paused, threadless, workerless = (tunnel.server for tunnel in tunnels)
    for tunnel in tunnels:
        wait_reachable(tunnel.client.host, SERVER_INNER)
    control = threadless.children()["control"]
    held = [thread for thread in threads(control) if thread != control]
    held += [thread for thread, name in threads(workerless.children()["dataplane"]).items()
             if name == "worker-0"]
    paused.deaths_expected = threadless.deaths_expected = workerless.deaths_expected = 1

    def has_replaced(daemon, name):
        for thread in held:  # a killed thread stays until its tracer has heard of it
            with contextlib.suppress(ChildProcessError):
                os.waitpid(thread, os.WNOHANG | WAIT_FOR_THREADS)
        return daemon.count(f"(?s)penstock-{name} has not answered.*Replacing penstock-{name}")
    with UdpStream(tunnels[0].client.host, paused.host, SERVER_INNER, rate=20) as stream:
        paused.kill_child("control", signal.SIGSTOP)
        try:
            for thread in held:
                hold(thread)
            wait_for(lambda: has_replaced(workerless, "dataplane"), "a new dataplane", 60)
            assert not paused.count("has not answered")
            wait_for(lambda: has_replaced(threadless, "control"), "a new control process", 90)
        finally:
            for thread in held:
                LIBC.ptrace(PTRACE_DETACH, thread, None, None)
        wait_for(lambda: has_replaced(paused, "control"), "the paused process to be replaced")
        paused.wait_log("carries on with 1 client")
    stream.assert_perfect()

    for tunnel in tunnels:
        wait_reachable(tunnel.client.host, SERVER_INNER)
        assert tunnel.client.count(READY) == tunnel.server.count("has not answered") == 1
