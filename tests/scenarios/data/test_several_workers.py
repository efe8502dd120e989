"""One daemon over several workers."""

import concurrent.futures
import os
import re
from pathlib import Path

import pytest

from harness import (NO_DETOUR, PENSTOCK, SERVER_INNER, STOCK, Roles, UdpStream, fast_path, iperf,
                     transfer, wait_for, wait_reachable)

CPUS = sorted(os.sched_getaffinity(0))
REPLAY_DROP = r"bad packet ID|Replay-window backtrack|PID_ERR"


def cores(count):
    return "setenv opt dataplane-cores " + ",".join(str(CPUS[n % len(CPUS)]) for n in range(count))


def test_each_worker_is_pinned_and_has_a_tun_queue(lab):
    t = lab.tunnel(Roles(PENSTOCK, STOCK), cores(2), queues=4)
    t.check()
    tasks = Path(f"/proc/{t.server.children()['dataplane']}/task").iterdir()
    pinned = {(task / "comm").read_text().strip(): os.sched_getaffinity(int(task.name))
              for task in tasks}
    assert [pinned[f"worker-{n}"] for n in range(2)] == [{CPUS[0]}, {CPUS[1 % len(CPUS)]}]
    assert t.server.host.ip_json("-d link show tun0")[0]["linkinfo"]["info_data"]["numqueues"] == 2


@pytest.mark.parametrize("workers", [2, 5])
def test_a_stock_peer_under_full_load_sees_every_packet_in_order(lab, roles, workers):
    t = lab.tunnel(roles, both=f"{cores(workers)}\nverb 4\nreplay-window 1", queues=4,
                   env=NO_DETOUR)
    t.check()
    with t.fast_path(at_least=2000):
        iperf(t.penstock.host, t.stock.host, t.stock.address(), options="-P 8")
    assert t.stock.count(REPLAY_DROP) == 0
    assert t.penstock.drops("replay") == 0


def test_one_tunnels_two_directions_use_two_workers(lab):
    t = lab.tunnel(Roles(PENSTOCK, STOCK), cores(2))
    t.check(2 << 20)
    workers = t.server.status()["workers"]
    # One writes the opened packets to the TUN device, and the other transmits the sealed ones.
    assert all(worker["sent_packets"] > 1400 for worker in workers), workers


def test_peers_spread_over_the_workers_and_every_queue_is_served(lab):
    server_host, hosts = lab.switched(4, queues=8)
    server = lab.server(PENSTOCK, server_host, cores(3) + "\nclient-to-client")
    clients = [lab.client(STOCK, host, identity=f"client{n}", wait=False)
               for n, host in enumerate(hosts, 1)]
    for client in clients:
        wait_reachable(client.wait_ready().host, SERVER_INNER)
    assert server.status()["ports"][0]["queues"] == 8
    # A veth pair receives on the queue that the sender chose.
    switch = lab.hosts[0]
    mask = f"{sum(1 << cpu for cpu in CPUS if cpu < 32):x}"
    for queue in range(8):
        switch.run("ip", "netns", "exec", switch.namespace, "sh", "-c",
                   "cd /sys/class/net/port0/queues && echo 0 | tee tx-*/xps_cpus && "
                   f"echo {mask} > tx-{queue}/xps_cpus")
        for client in clients:
            server.lease(client.host, SERVER_INNER)
    with fast_path(server), concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: transfer(hosts[n], hosts[n - 1], clients[n - 1].address(), 500_000),
                      range(4)))
    statistics = server_host.run("ethtool -S eth0").stdout
    counts = dict(re.findall(r"rx_queue_(\d+)_xdp_redirect: (\d+)", statistics))
    assert len(counts) == 8 and all(int(count) >= 12 for count in counts.values()), counts
    assert all(worker["sent_packets"] > 500 for worker in server.status()["workers"])


def test_peers_come_go_and_rekey_without_disturbing_another(lab):
    server_host, (steady_host, busy_host) = lab.switched(2, queues=2)
    server = lab.server(PENSTOCK, server_host, cores(4))
    steady = lab.client(STOCK, steady_host)
    wait_reachable(steady_host, SERVER_INNER)
    with fast_path(server, slow=40, control=400), \
            UdpStream(steady_host, server_host, SERVER_INNER, rate=500) as up, \
            UdpStream(server_host, steady_host, steady.address(), rate=500) as down:
        for visit in range(3):
            visitor = lab.client(STOCK, busy_host, "reneg-sec 1", identity="client2")
            wait_reachable(busy_host, SERVER_INNER)
            if visit == 0:
                wait_for(lambda: any(c["keys"] > 1 for c in server.status()["clients"]), "a rekey")
            transfer(busy_host, server_host, SERVER_INNER, 300_000)
            visitor.stop()
    up.assert_perfect()
    down.assert_perfect()
