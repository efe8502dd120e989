"""The file of NICs to bind at boot, on a machine with no PCI devices. test_systemd.py has some."""

import re
from pathlib import Path

from harness import program

ISOLATE = """
    mount --bind etc /etc && mount -t tmpfs run /run && mount -t tmpfs bus /sys/bus && exec "$@"
"""
GONE = "0000:0a:00.0 02:00:5e:10:00:01 512\n"


def ctl(lab, *arguments):
    return lab.host("machine").run("unshare", "--mount", "sh", "-c", ISOLATE, "sh",
                                   program("penstockctl"), *arguments, check=False)


def test_each_bad_line_is_named(lab):
    lines = {
        "# a comment": None,
        "  \r": None,
        "0000:0A:00.0\t02:00:5E:10:00:01  0 # gone": None,
        "0000:0b:00.0 02:00:5e:10:00:02": "three fields",
        "0000:0b:00.0 02:00:5e:10:00:02 512 more": "three fields",
        "0000:0c:00.0 02:00:5e:10:00:03 512 No-IOMMU # in a cloud": None,
        "0000:0b:00.0 02:00:5e:10:00:02 512 no-iommu more": "three fields",
        "0000:0b:00.0 02:00:5e:10:00:02 no-iommu": "not a number",
        "../../../etc 02:00:5e:10:00:02 512": "not a PCI address",
        "0" * 5000 + " 02:00:5e:10:00:02 512": "not a PCI address",
        "0000:0b:00.0 eth0 512": "not a MAC address",
        "0000:0b:00.0 02:00:5e:10:00:02 -1": "not a number",
        "0000:0b:00.0 02:00:5e:10:00:02 1G": "not a number",
        "0000:0a:00.0 02:00:5e:10:00:02 512": "an earlier line",
        "0000:0b:00.0 02:00:5e:10:00:01 512": "an earlier line",
        "0000:0b:00.0 02:00:5e:10:00:02 5\x0012": "not text",
    }
    lab.write("etc/penstock/nics", "\n".join(lines))
    done = ctl(lab, "bind", "--restore")
    faults = dict(re.findall(r"/etc/penstock/nics:(\d+): (.*)", done.stderr))
    for number, fault in enumerate(lines.values(), 1):
        assert fault in faults[str(number)] if fault else str(number) not in faults
    assert done.returncode == 1 and "no NIC has the MAC address 02:00:5e:10:00:01" in done.stderr


def test_unbind_forgets_a_nic_that_has_gone_and_keeps_the_rest(lab):
    rest = "# mine\nnonsense\n0000:0b:00.0 02:00:5e:10:00:02 0 # too"
    saved = lab.write("etc/penstock/nics", GONE + rest)
    assert "there is no NIC" in ctl(lab, "unbind", "0000:0c:00.0").stderr
    assert saved.read_text() == GONE + rest

    draft = saved.with_suffix(".new")
    draft.symlink_to("/dev/full")
    done = ctl(lab, "unbind", "0000:0a:00.0")
    assert done.returncode == 1 and "No space left" in done.stderr
    assert saved.read_text() == GONE + rest

    assert ctl(lab, "unbind", "0000:0A:00.0").returncode == 0
    assert saved.read_text() == rest + "\n" and list(saved.parent.iterdir()) == [saved]


def test_the_file_that_0_1_0_wrote_is_read_whole(lab):
    text = (Path(__file__).parents[1] / "data/written-by-0.1.0/nics").read_text()
    saved = lab.write("etc/penstock/nics", text)
    said = ctl(lab, "bind", "--restore").stderr
    assert "/etc/penstock/nics:" not in said
    assert re.findall(r"no NIC has the MAC address ([\w:]{17})", said) == [
        "52:54:00:00:00:10", "52:54:00:00:00:11"]
    assert saved.read_text() == text

    assert ctl(lab, "unbind", "0000:00:10.0").returncode == 0
    assert saved.read_text() == text.replace("0000:00:10.0 52:54:00:00:00:10 0\n", "")


def test_nothing_saved_is_no_error(lab):
    (lab.directory / "etc").mkdir()
    done = ctl(lab, "bind", "--restore")
    assert (done.returncode, done.stderr) == (0, "")
