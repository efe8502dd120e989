"""What `meson install` leaves. package.py runs the same cases on the Debian package."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import STOCK, Kind, Tunnel, program

ROOT = Path(__file__).resolve().parents[3]

COMPLETE = """
    . /usr/share/bash-completion/bash_completion
    COMP_LINE=$1 COMP_POINT=${#1}
    read -ra COMP_WORDS <<<"$1"
    [[ $1 == *" " ]] && COMP_WORDS+=("")
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
    . "$0/${COMP_WORDS[0]}"
    function=$(complete -p "${COMP_WORDS[0]}" | cut -d " " -f 3)
    "$function" "${COMP_WORDS[0]}"
    printf "%s\\n" "${COMPREPLY[@]}"
"""


@dataclass
class Installation:
    prefix: Path  # where its programs expect to be
    files: Path  # where they are
    mounts: dict  # what puts them there, and hides the checkout

    @property
    def kind(self):
        return Kind("installed", str(self.prefix / "sbin/penstock"), True)

    def help(self, name):
        return run(self.files / "sbin" / name, "--help").stdout

    def manual(self, name):
        page = next(self.files.glob(f"share/man/man?/{name}*"))
        shown = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n",
                    input=run("zcat", "--force", page).stdout)
        assert shown.stderr == ""
        return shown.stdout

    def complete(self, line, folder=None):
        return set(run("bash", "-c", COMPLETE, self.files / "share/bash-completion/completions",
                       line, cwd=folder,
                       env={"PATH": f"{self.files}/sbin:{self.files}/bin:/usr/bin"}).stdout.split())


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    build, stage, empty = program(""), *map(tmp_path_factory.mktemp, ["stage", "empty"])
    options = json.loads((build / "meson-info/intro-buildoptions.json").read_text())
    prefix = next(Path(option["value"]) for option in options if option["name"] == "prefix")
    run("meson", "install", "-C", build, "--no-rebuild", "--destdir", stage)
    files = stage / prefix.relative_to("/")
    return Installation(prefix, files, {str(build): empty, str(ROOT): empty, str(prefix): files})


def test_it_carries_traffic_without_the_checkout(lab, installed):
    server_host, client_host = lab.pair()
    server = lab.server(installed.kind, server_host, "script-security 2\nup /bin/true",
                        mounts=installed.mounts)
    Tunnel(server, lab.client(STOCK, client_host)).check()
    assert {Path(f"/proc/{pid}/exe").readlink() for pid in server.children().values()} == {
        installed.prefix / f"libexec/penstock/penstock-{name}"
        for name in ("control", "dataplane", "hooks")}


def test_it_finds_the_dpdk_drivers(lab, installed):
    port = "dpdk-port wan0 net_memif0,role={},socket={}/memif.sock,socket-abstract=no {}/24"
    Tunnel(lab.server(installed.kind, lab.host("server"),
                      port.format("server", lab.directory, "192.0.2.1"), mounts=installed.mounts),
           lab.client(installed.kind, lab.host("client"),
                      port.format("client", lab.directory, "192.0.2.2"), mounts=installed.mounts)
           ).check()


def test_the_manual_pages_cover_what_the_programs_take(installed):
    assert "SIGUSR2" in installed.manual("penstock.8")

    options = re.findall(r"^  --(.*)", installed.help("penstock"), re.MULTILINE)
    lines = installed.manual("penstock.conf.5")
    assert len(options) > 200
    assert [option for option in options
            if not re.search(rf"^ +{re.escape(option)}( |$)", lines, re.MULTILINE)] == []

    usages = re.findall(r"^  (\w.*)", installed.help("penstockctl"), re.MULTILINE)
    page = installed.manual("penstockctl.8")
    assert len(usages) > 10
    for name, *words in map(str.split, usages):
        entry = " ".join(re.findall(rf"^ {{7}}{name}\b.*", page, re.MULTILINE))
        assert entry, name
        assert [flag for flag in re.findall(r"--?[a-z-]+", " ".join(words))
                if flag not in entry] == [], name


def test_the_instruments_are_there_with_their_manual_pages(installed):
    for name, page in [("bin/penstock-bench", "penstock-bench.1"),
                       ("sbin/penstock-load", "penstock-load.8")]:
        options = set(re.findall(r"--[a-z][a-z-]+", run(installed.files / name, "--help").stdout))
        assert len(options) > 3 and options <= set(re.findall(r"[\w-]+", installed.manual(page)))
    assert (installed.files / "share/penstock/pktgen/sweep.lua").is_file()


def test_the_alert_rules_and_the_dashboard_are_there(installed):
    for name in "alerts.yml", "dashboard.json":
        assert (installed.files / "share/penstock/monitoring" / name).read_bytes() == (
            ROOT / "share/monitoring" / name).read_bytes()


def test_the_examples_and_the_docs_are_there(installed):
    for source, name in [(ROOT / "config/examples", "examples"), (ROOT / "docs", "docs")]:
        copy = installed.files / "share/doc/penstock" / name
        assert {path.relative_to(copy) for path in copy.rglob("*")} == {
            path.relative_to(source) for path in source.rglob("*")}


def test_every_example_passes_the_check_given_keys(lab, installed):
    host, _ = lab.pair()
    host.run(installed.files / "sbin/penstock", "--genkey", "auth-token", "keys/token.key")
    lab.write("keys/check-password", "#!/bin/sh\n", 0o755)
    shutil.copytree(installed.files / "share/doc/penstock/examples", lab.directory / "examples")
    examples = [path for path in lab.directory.glob("examples/**/*.conf")
                if not path.name.startswith("bird")]
    assert len(examples) >= 4
    for path in examples:
        shutil.copytree(lab.keys.directory, path.parent, dirs_exist_ok=True)
        host.run(installed.files / "sbin/penstockctl", "check", "--elsewhere", "--cd", path.parent,
                 "--config", path.name)


def test_completion(installed, tmp_path):
    for name in ("a.conf", "a.crt", "keys/b.key"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for line, expected in {
        "penstock a": "a.conf",
        "penstock --datapl": "--dataplane --dataplane-cores",
        "penstock --dataplane ": "auto xdp socket",
        "penstock --verb 3 --ca a": "a.conf a.crt",
        "penstock --cd ": "keys",
        "penstock --tls-auth a.crt ": "0 1",
        "penstock --cipher CHA": "CHACHA20-POLY1305",
        "penstock --user roo": "root",
        "penstock --port ": "",
        "penstock-bench --dp": "--dpdk --dpdk-addresses",
        "penstock-bench --only bare,d": "bare,dco bare,dpdk",
        "penstock-bench a b --output a": "a.conf a.crt",
        "penstock-bench --interfaces eth0 ": "",
        "penstockctl st": "status",
        "penstockctl --p": "--pid",
        "penstockctl why -": "--json",
        "penstockctl --i": "--instance",
        "penstockctl --instance office rel": "reload",
        "penstockctl --pid 1 rel": "reload",
        "penstockctl --pid 1 capture -": "--inner --outer -w -c -s",
        "penstockctl capture -w a": "a.conf a.crt",
        "penstockctl top --count ": "",
        "penstockctl bind --force l": "lo",
        "penstockctl bind --hugepages l": "",
        "penstockctl check a": "a.conf",
        "penstockctl check --els": "--elsewhere",
        "penstockctl check --elsewhere a": "a.conf",
        "penstockctl reload -": "--dry-run",
        "penstockctl check a.conf --topology s": "subnet",
    }.items():
        assert installed.complete(line, tmp_path) == set(expected.split()), line
