"""The status and a recovery with more clients than one page, turn or message holds."""

import json
import re
import subprocess

from bench.generator import CROWD, ROUTE_TO_SOURCES, Generator
from harness import PENSTOCK, SERVER_INNER, STOCK, UdpStream, program, wait_for

COUNT = 300


def check_status(lab, server):
    command = [program("penstockctl"), "--pid", str(server.pid), "status", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, pipesize=4096) as stalled:
        text = stalled.stdout.read(100)
        assert server.ctl("status").stdout.count("client1 ") == COUNT
        assert stalled.poll() is None
        text += stalled.stdout.read()
    status = json.loads(text)
    assert stalled.returncode == 0 and text == json.dumps(status, indent=2) + "\n"
    assert [client["peer_id"] for client in status["clients"]] == list(range(COUNT + 1))
    assert "next" not in status
    top = server.ctl("top", "--count", "1", "--interval", "0.1").stdout
    assert top.count("client1 ") == COUNT and top.index("client2 ") < top.index("client1 ")

    def rows(kind):
        return len(re.findall(f"^{kind},", (lab.directory / "status").read_text(), re.MULTILINE))

    wait_for(lambda: rows("CLIENT_LIST") == rows("ROUTING_TABLE") == COUNT + 1, "the status file")


def test_all_are_listed_upgraded_and_recovered_with_the_busy_one_first(lab):
    host, (load_host, client_host) = lab.switched(2)
    host.ip(ROUTE_TO_SOURCES)
    server = lab.server(PENSTOCK, host, CROWD + "verb 3\nstatus status 1\nstatus-version 2")
    client = lab.client(STOCK, client_host, identity="client2")
    with Generator.on_veth(lab, load_host) as generator, \
            UdpStream(host, client_host, client.address(), drain=0):
        generator.connect(COUNT)
        check_status(lab, server)

        server.kill_child("dataplane")
        wait_for(lambda: server.status()["rekeys"] == COUNT + 1, "every client's new key")
        turns = re.findall(r"(client\d)/\S+ TLS: soft reset", server.log())
        assert turns.index("client2") < COUNT // 2

        server.ctl("upgrade")
        generator.ask(f"echo to={SERVER_INNER} rate={2 * COUNT}")
        wait_for(lambda: not generator.ask("gaps")["silent"], "an echo for every client")
        gaps = generator.ask("gaps")
        assert not gaps["refused"] and not gaps["failed"]
        assert server.status()["rekeys"] == COUNT + 1
