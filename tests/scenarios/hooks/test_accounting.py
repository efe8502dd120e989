"""Every client-connect that succeeded gets its client-disconnect, once, whatever happens."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PENSTOCK, SERVER_INNER, STOCK, ping, wait_for
from harness.scripts import SCRIPTS, crowd, lines, needs_penstock

HOOKS = SCRIPTS + "client-connect hook\nclient-disconnect hook\nlearn-address hook\ndown hook\n"


def note_calls(lab, held=""):
    """The scripts note their calls in `notes`. Those of type `held` first wait for a file `go`."""
    lab.write("hook", f"""
        #!/bin/sh
        if [ $script_type = "{held}" ]; then
            echo $script_type >> begun
            for _ in $(seq 500); do [ -e go ] || sleep 0.05; done
        fi
        case $script_type in
        learn-address) echo $1 $2;;
        *) echo $script_type $ifconfig_pool_remote_ip $bytes_received $bytes_sent;;
        esac >> notes
    """, 0o755)


def assert_balanced(lab, clients):
    """Each address has had each call once and in order, and `down` came last."""
    *notes, last = [line.split() for line in lines(lab, "notes")]
    assert last == ["down"]
    calls = {}
    for call, address, *_ in notes:
        calls.setdefault(address, []).append(call)
    whole = ["client-connect", "add", "client-disconnect", "delete"]
    assert list(calls.values()) == [whole] * clients


def crowded_server(lab, count, **options):
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, HOOKS + "duplicate-cn", **options)
    for client in crowd(lab, client_host, count):
        client.wait_ready()
    return server


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1],
                         ids=lambda number: number.name)
def test_a_stop_or_a_restart_waits_for_every_script(lab, number):
    note_calls(lab, "client-disconnect")
    server = crowded_server(lab, 4)
    server.signal(number)
    wait_for(lambda: lines(lab, "begun"), "client-disconnect to begin")
    if number == signal.SIGTERM:
        time.sleep(9)  # longer than any of the daemon's own processes is given to end
    lab.write("go", "")
    if number == signal.SIGTERM:
        assert server.wait() == 0
    else:
        server.wait_ready(2)
    assert_balanced(lab, 4)


@needs_penstock
def test_systemd_is_asked_to_wait_for_them(lab):
    note_calls(lab, "client-disconnect")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(lab.directory / "notify"))
        manager.settimeout(30)
        server = crowded_server(lab, 1, env={"NOTIFY_SOCKET": manager.getsockname()})
        server.signal(signal.SIGTERM)
        while manager.recv(100) != b"STOPPING=1":
            pass
        assert [manager.recv(100) for _ in range(2)] == [b"EXTEND_TIMEOUT_USEC=90000000"] * 2
    lab.write("go", "")
    assert server.wait() == 0


def disturb(server, event):
    if event == "upgrade":
        server.ctl("upgrade")
    else:
        old = server.kill_child(event)
        wait_for(lambda: server.children().get(event, old) != old, f"a new {event} process")


@needs_penstock
@pytest.mark.parametrize("events", ["upgrade upgrade", "control", "hooks", "hooks upgrade"])
def test_scripts_that_run_or_wait_outlast_the_daemons_processes(lab, events):
    note_calls(lab, "client-disconnect")
    server = crowded_server(lab, 4)
    server.ctl("kick", "--halt", "client1")
    wait_for(lambda: lines(lab, "begun") and server.status()["scripts"]["waiting"] == 7,
             "every client to leave")
    for event in events.split():
        disturb(server, event)
    assert len(lines(lab, "begun")) == 1
    lab.write("go", "")
    wait_for(lambda: len(lines(lab, "notes")) >= 16, "the queue to drain")
    assert server.stop() == 0
    assert_balanced(lab, 4)


@needs_penstock
def test_clients_may_leave_while_the_hooks_process_is_replaced(lab):
    note_calls(lab)
    server = crowded_server(lab, 2)
    server.kill_child("hooks", signal.SIGSTOP)
    server.ctl("kick", "--halt", "client1")
    wait_for(lambda: server.status()["scripts"]["waiting"] == 3, "both to leave")
    disturb(server, "hooks")
    assert server.stop() == 0
    assert_balanced(lab, 2)


@needs_penstock
def test_a_stop_in_the_middle_of_an_upgrade_sees_every_client_off(lab):
    note_calls(lab)
    server = crowded_server(lab, 2)
    dataplane = server.kill_child("dataplane", signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        upgrade = pool.submit(server.ctl, "upgrade", check=False)
        wait_for(lambda: "control" not in server.children(), "control to end")
        server.signal(signal.SIGTERM)
        os.kill(dataplane, signal.SIGCONT)
        upgrade.result()
    assert server.wait() == 0
    assert_balanced(lab, 2)


@needs_penstock
@pytest.mark.parametrize("event", ["control", "upgrade"])
def test_a_client_is_seen_off_if_control_ends_between_client_connect_and_its_key(lab, event):
    note_calls(lab, "learn-address")
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, HOOKS)
    (client,) = crowd(lab, client_host, 1)
    wait_for(lambda: lines(lab, "begun"), "learn-address to begin")
    client.stop(signal.SIGKILL)
    disturb(server, event)
    lab.write("go", "")
    wait_for(lambda: len(lines(lab, "notes")) >= 4, "the client to be seen off")
    server.stop()
    assert_balanced(lab, 1)


@needs_penstock
def test_a_client_connect_that_outlives_the_hooks_process_is_undone(lab):
    note_calls(lab, "client-connect")
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, HOOKS)
    (client,) = crowd(lab, client_host, 1)
    wait_for(lambda: lines(lab, "begun"), "client-connect to begin")
    disturb(server, "hooks")
    lab.write("go", "")
    client.wait_log("AUTH_FAILED,TEMP")
    client.stop(signal.SIGKILL)
    server.stop()
    assert lines(lab, "notes") == ["client-connect 10.8.0.2", "client-disconnect 10.8.0.2 0 0",
                                   "down"]


@pytest.mark.parametrize("event", [
    "", *(pytest.param(event, marks=needs_penstock)
          for event in ["upgrade", "control", "dataplane", "stop without control"])])
def test_the_byte_counts_are_those_of_the_whole_session(lab, event):
    note_calls(lab)
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, HOOKS)
    lab.client(STOCK, client_host)

    def send():
        wait_for(lambda: ping(client_host, SERVER_INNER, 1, timeout=1), "an answer")
        for _ in range(5):  # one at a time, since ping sends more while answers are slow
            assert ping(client_host, SERVER_INNER, 1, size=20_000, interval=5)

    send()
    if event in ("upgrade", "control", "dataplane"):
        disturb(server, event)
    send()
    if event == "stop without control":
        server.kill_child("control", signal.SIGSTOP)
        server.signal(signal.SIGTERM)
        server.kill_child("control")
    assert server.stop() == 0
    assert_balanced(lab, 1)
    for count in lines(lab, "notes")[2].split()[2:]:
        assert 200_000 < int(count) < 230_000
