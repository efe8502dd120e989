"""A virtual machine with Debian's kernel and an IOMMU, for what a namespace cannot show.

The guest sees this machine's files, read-only under a layer of its own, and shares the lab's
folder. Its NICs, eth0 and up, lead to tap0 and up in an ordinary Host. It is emulated in software,
so it is slow and its timings mean nothing.

What is in the lab's guest-root/ is laid over the guest's files when it boots.
"""

import json
import lzma
import os
import shlex
import shutil
import socket
import stat
import subprocess
from pathlib import Path
from typing import Any, Sequence

from .daemon import READY, program
from .lab import Lab
from .network import Host
from .process import wait_for

CACHE = Path(os.environ.get("PENSTOCK_CACHE", "/var/cache/penstock"))
KERNEL = CACHE / "kernel"
GUEST_PATIENCE = 180.0

NICS = {
    "e1000e": ("e1000e", "e1000e"),
    "virtio": ("virtio-net-pci,disable-legacy=on,iommu_platform=on", "virtio_net"),
    "virtio-rss": ("virtio-net-pci,disable-legacy=on,iommu_platform=on,mq=on,rss=on,vectors=8",
                   "virtio_net"),
    "vmxnet3": ("vmxnet3", "vmxnet3"),
    "igb": ("igb", "igb"),  # from QEMU 8; in a slot below 0x0f, and not beside another
}
BOOT_MODULES = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"]
DPDK_FOLDERS = list(map(str, Path("/usr/lib").glob("*/dpdk/pmds-*")))
END = b"\x04"

# The first process mounts everything, and then becomes $FIRST.
INIT = r"""#!/busybox sh
/busybox mkdir -p /bin /lower /lab /layer /root
/busybox --install -s /bin
set -e
for module in /*.ko; do insmod $module; done
options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $options,ro,cache=loose root /lower
mount -t 9p -o $options,cache=mmap lab /lab
mount -t tmpfs layer /layer
mkdir -p /layer/upper /layer/work /lab/guest-root
cp -a /lab/guest-root/. /layer/upper
mount -t overlay -o lowerdir=/lower,upperdir=/layer/upper,workdir=/layer/work root /root
mount -t proc proc /root/proc
mount -t sysfs sys /root/sys
mount -t devtmpfs dev /root/dev
mount -t tmpfs -o mode=755 run /root/run
mkdir -p /root/usr/lib/modules /root"$LAB"
mount --bind /lower"$KERNEL"/lib/modules /root/usr/lib/modules
mount --bind /lab /root"$LAB"
for folder in $(echo "$KEPT" | tr , ' '); do
    mkdir -p /lab/guest-disk$folder /root$folder
    mount --bind /lab/guest-disk$folder /root$folder
done
rm -f /root/.dockerenv # or systemd would take this for a container
cp /busybox /shell /root/run
exec switch_root /root $FIRST
"""

# Runs one command for each line from the harness.
SHELL = r"""#!/run/busybox sh
export PATH=/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin
cd "$LAB"
until [ -e /dev/vport*p1 ]; do sleep 0.1; done
exec 3<>"$(echo /dev/vport*p1)"
while read -r line <&3; do
    /bin/sh -c "$(printf %b "$line")" </dev/null >/run/out 2>/run/err 3>&-
    printf "%d\004%s\004%s\004" $? "$(cat /run/out)" "$(cat /run/err)" >&3
done
"""


def _cpio(files: dict[str, bytes]) -> bytes:
    archive = b""
    for inode, (name, data) in enumerate([*files.items(), ("TRAILER!!!", b"")], 1):
        fields = [inode, stat.S_IFREG | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0]
        archive += b"070701" + b"".join(b"%08x" % field for field in fields) + name.encode() + b"\0"
        archive += bytes(-len(archive) % 4) + data + bytes(-len(data) % 4)
    return archive


def _initramfs(kernel: Path, modules: Sequence[str]) -> bytes:
    version = next((kernel / "lib/modules").iterdir()).name
    steps = subprocess.run(["/sbin/modprobe", "-d", kernel, "-S", version, "--show-depends", "-a",
                            *modules], check=True, capture_output=True, text=True).stdout
    paths = dict.fromkeys(line.split()[1] for line in steps.splitlines()
                          if line.startswith("insmod"))
    files = {"init": INIT.encode(), "shell": SHELL.encode(),
             "busybox": Path("/bin/busybox").read_bytes()}
    for order, path in enumerate(paths):
        data = Path(path).read_bytes()
        files[f"{order:03}.ko"] = lzma.decompress(data) if path.endswith(".xz") else data
    return _cpio(files)


def choose_dpdk_drivers(lab: Lab, *drivers: str) -> None:
    """For a guest that has DPDK_FOLDERS as `kept`. DPDK loads every driver in its folder, which
    takes seconds when emulated."""
    for folder in DPDK_FOLDERS:
        kept = lab.directory / f"guest-disk{folder}"
        kept.mkdir(parents=True, exist_ok=True)
        for name in ("bus_pci", "bus_vdev", "mempool_ring", *drivers):
            for driver in Path(folder).glob(f"librte_{name}.so*"):
                shutil.copy(driver, kept, follow_symlinks=False)


class Guest:
    """Boots at once. It ends with the lab, whose logs include its console."""

    kernel = KERNEL
    emulator = "qemu-system-x86_64"
    memory_mb = 1024
    first_process = "/run/shell"
    kernel_options = ""
    kept: Sequence[str] = ()  # folders that outlast a boot, in the lab's guest-disk/

    def __init__(self, lab: Lab, host: Host, nics: Sequence[str] = ("virtio",), *,
                 iommu: bool = True, modules: Sequence[str] = (), drivers: bool = True,
                 slots: Sequence[int] = ()) -> None:
        """`nics` are keys of NICS. `modules` are loaded first, and the NICs' `drivers`; the kernel
        finds no others itself, though `modprobe` does. `slots` moves each NIC, with its MAC and its
        cable, to the pci_address() of another index."""
        assert (self.kernel / "vmlinuz").exists(), "the guest has no kernel: run scripts/setup"
        self.lab = lab
        self.host = host
        folder = lab.directory
        (folder / "initramfs").write_bytes(_initramfs(
            self.kernel, [*BOOT_MODULES, *(NICS[nic][1] for nic in nics if drivers), *modules]))
        (folder / "guest.sock").unlink(missing_ok=True)
        command = [
            self.emulator, "-accel", "tcg", "-cpu", "max", "-m", str(self.memory_mb), "-nodefaults",
            "-M", "q35,kernel-irqchip=split", "-display", "none", "-no-reboot", "-serial", "stdio",
            "-kernel", f"{self.kernel}/vmlinuz", "-initrd", "initramfs", "-append",
            "console=ttyS0 quiet panic=-1 intel_iommu=on mitigations=off cryptomgr.notests "
            f"no_timer_check LAB={folder} KERNEL={self.kernel} FIRST={self.first_process} "
            f"KEPT={','.join(self.kept)} {self.kernel_options}",
            *(["-device", "intel-iommu,intremap=on,caching-mode=on"] if iommu else []),
            "-virtfs",
            "local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap",
            "-virtfs", f"local,path={folder},mount_tag=lab,security_model=none",
            "-device", "virtio-serial-pci", "-chardev", "socket,id=shell,path=guest.sock",
            "-device", "virtserialport,chardev=shell",
            "-monitor", "unix:monitor.sock,server=on,wait=off",
        ]
        for index, nic in enumerate(nics):
            flag, queues = ("multi_queue", ",queues=2") if nic == "virtio-rss" else ("", "")
            slot = 0x10 + (slots[index] if slots else index)
            if host.run(f"ip link show tap{index}", check=False).returncode:
                host.ip(f"tuntap add tap{index} mode tap {flag}", f"link set tap{index} up")
            command += [
                "-netdev", f"tap,id=nic{index},ifname=tap{index},script=no,downscript=no{queues}",
                "-device", f"{NICS[nic][0]},netdev=nic{index},addr={slot:x},romfile=,"
                           f"mac={self.mac(index)}"]
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(folder / "guest.sock"))
            listener.listen()
            listener.settimeout(GUEST_PATIENCE)
            self.qemu = lab.start(host, *command, name="guest")
            self._shell = listener.accept()[0]
        self._shell.settimeout(GUEST_PATIENCE)
        self.run("ip link set lo up")

    @staticmethod
    def pci_address(index: int) -> str:
        return f"0000:00:{0x10 + index:02x}.0"

    @staticmethod
    def mac(index: int) -> str:
        return f"52:54:00:00:00:{0x10 + index:x}"

    def run(self, command: str, check: bool = True) -> "subprocess.CompletedProcess[str]":
        """Runs shell commands in the lab's folder. Each program started costs about 0.1 s."""
        self._shell.sendall(command.replace("\\", "\\\\").replace("\n", "\\n").encode() + b"\n")
        reply = b""
        while reply.count(END) < 3:
            more = self._shell.recv(65536)
            assert more, f"the guest ended during: {command}"
            reply += more
        status, out, err = (part.decode(errors="replace") for part in reply.split(END)[:3])
        assert not check or status == "0", f"guest: {command}: status {status}\n{out}\n{err}"
        return subprocess.CompletedProcess(command, int(status), out, err)

    def ctl(self, arguments: str, check: bool = True) -> "subprocess.CompletedProcess[str]":
        return self.run(f"{shlex.quote(str(program('penstockctl')))} {arguments}", check)

    def set_link(self, index: int, up: bool) -> None:
        """Plugs in or pulls out a NIC's cable."""
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.settimeout(GUEST_PATIENCE)
            monitor.connect(str(self.lab.directory / "monitor.sock"))
            monitor.sendall(f"set_link nic{index} {'on' if up else 'off'}\n".encode())
            replies = b""
            while replies.count(b"(qemu)") < 2:
                replies += monitor.recv(4096)

    def daemon(self, path: str, config: str, name: str = "guest-daemon") -> "GuestDaemon":
        """Starts a daemon, such as PENSTOCK.path, on a whole configuration."""
        return GuestDaemon(self, path, config, name)


class GuestDaemon:
    def __init__(self, guest: Guest, path: str, config: str, name: str) -> None:
        self.guest = guest
        self.name = name
        self._log = guest.lab.write(f"{name}.out", "")
        self._status = guest.lab.directory / f"{name}.status"
        self._status.unlink(missing_ok=True)
        guest.qemu.log_files.append(self._log)
        guest.lab.write(f"{name}.conf", config)
        self.pid = int(guest.run(
            f"rm -f /run/pid; ({shlex.quote(path)} --config {name}.conf & echo $! >/run/pid;"
            f" wait $!; echo $? >{name}.status) >{name}.out 2>&1 &\n"
            "until [ -s /run/pid ]; do sleep 0.05; done; cat /run/pid").stdout)

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_log(self, text: str = READY, count: int = 1) -> "GuestDaemon":
        def found() -> bool:
            ended = self._status.exists()
            logged = self.log().count(text) >= count
            assert logged or not ended, f"{self.name} ended before logging {text!r}"
            return logged
        wait_for(found, f"{self.name} to log {text!r}", GUEST_PATIENCE)
        return self

    def status(self) -> Any:
        return json.loads(self.guest.ctl(f"--pid {self.pid} status --json").stdout)

    def wait(self) -> int:
        """Waits for the end, and returns the exit status."""
        return int(wait_for(lambda: self._status.read_text() if self._status.exists() else None,
                            f"{self.name} to end", GUEST_PATIENCE))

    def stop(self) -> int:
        self.guest.run(f"kill {self.pid}")
        return self.wait()
