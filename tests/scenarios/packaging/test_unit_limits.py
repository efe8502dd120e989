"""The limits of OpenVPN's systemd units, set by hand. test_systemd.py has the units themselves."""

import itertools
import os
import signal
from pathlib import Path

import pytest

from harness import PENSTOCK, STOCK, wait_for
from harness.daemon import UNIT_CAPABILITIES
from harness.scripts import hung_process, is_alive

LIMITS = ["prlimit", "--nproc=10", "setpriv", "--bounding-set", UNIT_CAPABILITIES]
# The limit counts a user's tasks on the whole machine, so no two labs may share one.
user_ids = itertools.count(1_000_000 + 10 * os.getpid())


def limited_servers(lab, host, config, count=1):
    """They have `user vpn`, on a machine with that account and `penstock`."""
    accounts = "".join(f"{name}:x:{next(user_ids)}:65534::/:\n" for name in ("vpn", "penstock"))
    passwd = lab.write("passwd", Path("/etc/passwd").read_text().split("\n")[0] + "\n" + accounts)
    lab.directory.chmod(0o777)
    return [lab.server(PENSTOCK, host, f"user vpn\ngroup nogroup\nscript-security 2\n{config}\n"
                       f"port {1194 + index}\nserver 10.{8 + index}.0.0 255.255.255.0",
                       prefix=LIMITS, mounts={"/etc/passwd": passwd}) for index in range(count)]


def test_several_daemons_leave_their_user_room_for_scripts(lab):
    host, client_hosts = lab.switched(3)
    lab.write("connect", """
        #!/bin/sh -e
        mkdir running
        sleep 0.5 | cat | cat | cat
        id -un >>users
        rmdir running
    """, 0o755)
    server = limited_servers(lab, host, "client-connect connect", 3)[0]
    clients = [lab.client(STOCK, client_host, identity=f"client{number}", wait=False)
               for number, client_host in enumerate(client_hosts, 1)]
    for client in clients:
        client.wait_ready()
    assert (lab.directory / "users").read_text().split() == ["vpn"] * 3
    assert server.count("scripts run one at a time") == 1 and not server.count("Failed running")


def test_a_late_script_of_another_user_is_killed(lab):
    host, client_host = lab.pair()
    lab.write("verify", "#!/bin/sh\nsleep 600 & echo $! >hung; wait\n", 0o755)
    limited_servers(lab, host, "tls-verify verify\nhand-window 4")
    lab.client(STOCK, client_host, wait=False)
    pid = hung_process(lab)
    wait_for(lambda: not is_alive(pid), "the script's child to end")


@pytest.mark.lengthy
def test_a_hung_child_of_another_user_is_killed(lab):
    server = limited_servers(lab, lab.pair()[0], "")[0]
    server.deaths_expected = 1
    hung = server.children()["dataplane"]
    os.kill(hung, signal.SIGSTOP)
    wait_for(lambda: server.count("Replacing penstock-dataplane"), "a new dataplane", 60)
    assert not is_alive(hung)
    wait_for(lambda: server.status()["state"] == "running", "the new dataplane to start")
    hung = server.children()["dataplane"]
    os.kill(hung, signal.SIGSTOP)
    server.stop()
    assert not is_alive(hung)


def test_the_pool_file_keeps_its_owner(lab):
    host, client_host = lab.pair()
    pool = lab.write("pool", "", 0o640)
    os.chown(pool, 1234, 5678)
    server = limited_servers(lab, host, "ifconfig-pool-persist pool")[0]
    lab.client(STOCK, client_host)
    server.stop()
    assert pool.read_text().startswith("client1,10.8.0.")
    assert (pool.stat().st_uid, pool.stat().st_gid) == (1234, 5678)
