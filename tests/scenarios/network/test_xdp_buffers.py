"""The packet buffers that AF_XDP sockets share, and when they are used again."""

import ctypes
import os
import socket
import time

from harness import PENSTOCK, SERVER_INNER, STOCK, Tunnel, ping
from harness.paths import wait_path

AF_XDP = 44
PIDFD_GETFD = 438
LET_GO = r"has let go of 4\d\d\d packet buffers"  # of two queues


def xdp_sockets(pid):
    """Copies of a process's own."""
    process, found = os.pidfd_open(pid), []
    for number in os.listdir(f"/proc/{pid}/fd"):
        if os.readlink(f"/proc/{pid}/fd/{number}").startswith("socket:"):
            fd = ctypes.CDLL(None).syscall(PIDFD_GETFD, process, int(number), 0)
            copy = socket.socket(AF_XDP, fileno=fd)
            if copy.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN) == AF_XDP:
                found.append(copy)
            else:
                copy.close()
    os.close(process)
    return found


def test_buffers_are_not_used_again_until_the_kernel_lets_go(lab):
    server_host, client_host = lab.pair(queues=2, mtu=2700)
    server_host.run("ip", "netns", "exec", server_host.namespace, "sh", "-c",
                    "cd /sys/class/net/eth0 && echo 2 >napi_defer_hard_irqs &&"
                    " echo 200000 >gro_flush_timeout")
    cpu = min(os.sched_getaffinity(0))
    both = "tun-mtu 2600\n"
    modules = lab.write("modules/mlx5_core", "").parent  # which makes the chunks wider
    tunnel = Tunnel(lab.server(PENSTOCK, server_host, f"{both}verb 4\ndataplane-cores {cpu},{cpu}",
                               mounts={"/sys/module": modules}),
                    lab.client(STOCK, client_host, both))
    server = tunnel.server
    server.wait_log("eth0: AF_XDP, copy, 2 queues, busy polling")
    tunnel.check(20_000)
    with tunnel.fast_path():  # frames that fit a chunk, and not a packet buffer
        assert all(ping(client_host, SERVER_INNER, size=size) for size in (1950, 2000, 2500))

    # While a socket is open, the kernel keeps its queue and the buffers.
    first, second = xdp_sockets(server.children()["dataplane"])
    assert first.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) == b"eth0\0"
    first.close()
    with second:
        server_host.ip("link set eth0 mtu 20000")
        server.wait_log("using kernel sockets instead of AF_XDP")
        time.sleep(0.5)  # the dataplane looks every 200 ms
        assert not server.count(LET_GO)
    server.wait_log(LET_GO)
    server_host.ip("link set eth0 mtu 2700")
    wait_path(server)
    tunnel.check(20_000)
