"""Choosing among several daemons."""

import shutil
import signal
from pathlib import Path

from harness import PENSTOCK, STOCK, program

COMPLETION = Path(__file__).resolve().parents[3] / "share/completion.bash"
COMPLETE = """
    . /usr/share/bash-completion/bash_completion
    . "$0"
    COMP_WORDS=(./penstockctl --instance "$1") COMP_CWORD=2 COMP_LINE="./penstockctl --instance $1"
    COMP_POINT=${#COMP_LINE}
    _penstockctl ./penstockctl
    printf "%s\\n" "${COMPREPLY[@]}"
"""
AS_NOBODY = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]


def test_a_daemon_is_chosen_by_its_instance_name(lab):
    host, client_host = lab.pair()
    folder = lab.directory / "run"  # the machine's other daemons stay out of sight
    folder.mkdir(0o755)
    Path("/run/penstock").mkdir(0o755, exist_ok=True)
    shutil.copy(program("penstockctl"), lab.directory)
    shutil.copy(COMPLETION, lab.directory)

    def start(name, port):
        return lab.server(PENSTOCK, host, f"port {port}\nserver 10.{port % 100}.0.0 255.255.255.0\n"
                          "dataplane socket", name=name, mounts={"/run/penstock": folder})

    def run(*command):
        return host.run("unshare", "-m", "sh", "-c", 'mount --bind run /run/penstock && exec "$@"',
                        "sh", *command, check=False)

    def ctl(words):
        return run("./penstockctl", *words.split())

    def rows(text):
        return [line.split() for line in text.splitlines()[1:]]

    assert "no daemon is running" in ctl("--instance office status").stderr
    office = start("office", 1194)
    assert f"pid {office.pid}:" in ctl("status").stdout
    other = start("other.eu", 1195)
    lab.client(STOCK, client_host)

    both = [["office", "pid", str(office.pid)], ["other.eu", "pid", str(other.pid)]]
    for words in "status", "--instance off status":
        assert ctl(words).returncode == 1 and rows(ctl(words).stderr) == both
    assert "client1" in ctl("--instance office status").stdout
    assert f"pid {other.pid}:" in ctl("status --instance=other.eu").stdout
    assert ctl(f"--instance office --pid {other.pid} status").returncode == 2
    assert ctl("status --instance").returncode == 2
    assert ctl("--instance office upgrade").returncode == 0
    assert rows(ctl("list").stdout) == [
        ["office", str(office.pid), "server", "running", "tun0", "1"],
        ["other.eu", str(other.pid), "server", "running", "tun1", "0"]]

    # Completion after `sudo` runs with no privilege, and must not wait for a daemon that hangs.
    other.signal(signal.SIGSTOP)
    for typed, offered in ("o", "office other.eu"), ("of", "office"):
        assert run(*AS_NOBODY, "bash", "-c", COMPLETE, "./completion.bash",
                   typed).stdout.split() == offered.split()
    other.stop(signal.SIGKILL)
    assert run(*AS_NOBODY, "./penstockctl", "list", "--names").stdout == "office\n"

    lab.write("twin/office.ovpn", "")
    twin = lab.start(host, "unshare", "-m", "sh", "-c",
                     'mount --bind run /run/penstock && exec "$@"', "sh", PENSTOCK.path,
                     "--config", "twin/office.ovpn", "--config", other.config_file)
    twin.wait_log("Initialization Sequence Completed")
    refused = ctl("--instance office kick client1")
    assert refused.returncode == 1 and "several daemons have that name" in refused.stderr
    assert {int(row[2]) for row in rows(refused.stderr)} == {office.pid, twin.pid}
    assert twin.stop() == 0 and office.stop() == 0 and not list(folder.iterdir())
