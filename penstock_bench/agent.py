"""What runs on each host. It is sent there as text, so it imports nothing of ours.

Requests and answers are lines of JSON, and an empty line is a heartbeat. The agent writes no file:
keys, configurations and logs stay in memory. It undoes what it did when its input ends or falls
silent. Even if it is killed, its programs are sent SIGTERM and its undoing commands run.
"""

import contextlib
import glob
import json
import os
import queue
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import Any, Callable, Optional, Union

MARK = "penstock-bench says "  # a login script may print things too
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
OUTPUT_LIMIT = 8 << 20
STOP_SECONDS = 10
LOGIN_SECONDS = 600  # for the operator to type passwords, before there are heartbeats
ENDINGS = (signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)

# Text, and {"secret": NAME} for what Agent.keep() holds under that name.
Input = list[Union[str, dict[str, str]]]

_speaking = threading.Lock()


def say(**message: object) -> None:
    with _speaking:
        print(MARK + json.dumps(message), flush=True)


def new_socket(address: str, protocol: str) -> socket.socket:
    return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET,
                         socket.SOCK_STREAM if protocol == "TCP" else socket.SOCK_DGRAM)


class Job:
    def __init__(self, command: list[str], text: str) -> None:
        self.files = [open(os.memfd_create("penstock-bench"), "r+b", 0) for _ in range(3)]
        self.files[0].write(text.encode())
        self.files[0].seek(0)
        self.process = subprocess.Popen(
            ["setpriv", "--pdeathsig", "TERM", *command], stdin=self.files[0], stdout=self.files[1],
            stderr=self.files[2], start_new_session=True)

    def output(self, index: int) -> str:
        file = self.files[index].fileno()
        start = max(os.fstat(file).st_size - OUTPUT_LIMIT, 0)
        return os.pread(file, OUTPUT_LIMIT, start).decode(errors="replace")

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        for file in self.files:
            file.close()


class Agent:
    """Each method without an underscore is a request."""

    def __init__(self) -> None:
        self._secrets: dict[str, str] = {}
        self._jobs: dict[int, Job] = {}
        self._undo: list[Callable[[], object]] = []  # each may be called twice
        self._lock = socket.socket(socket.AF_UNIX)
        self._next_line: Callable[[], str] = sys.stdin.readline

    def hello(self) -> dict[str, object]:
        return {"uid": os.geteuid(), "pid": os.getpid(), "ssh": os.environ.get("SSH_CONNECTION")}

    def try_sudo(self, command: list[str], password: str) -> Optional[str]:
        """Returns sudo's complaint, if any."""
        done = subprocess.run(command, input=password, capture_output=True, text=True,
                              errors="replace", env={**os.environ, "LC_ALL": "C"})
        return done.stderr if done.returncode else None

    def become(self, command: list[str]) -> None:
        signal.alarm(0)
        say(answer=None)
        os.execvp(command[0], command)

    def begin(self, path: list[str], patience: int) -> bool:
        """False if another agent is at work in this network namespace."""
        try:
            self._lock.bind("\0penstock-bench")
        except OSError:
            return False
        os.environ.update(PATH=":".join([*path, PATH]), LC_ALL="C")
        os.chdir("/")
        lines: "queue.Queue[str]" = queue.Queue()

        def listen() -> None:
            with contextlib.suppress(OSError):
                for line in sys.stdin:
                    signal.alarm(patience)
                    if line.strip():
                        lines.put(line)
                    else:
                        say()
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

        signal.alarm(patience)
        self._next_line = lines.get
        threading.Thread(target=listen, daemon=True).start()
        return True

    def read(self, paths: list[str]) -> list[str]:
        """A file that cannot be read is empty."""
        texts = [""] * len(paths)
        for index, path in enumerate(paths):
            with contextlib.suppress(OSError), open(path, errors="replace") as file:
                texts[index] = file.read().strip()
        return texts

    def which(self, names: list[str]) -> list[str]:
        return [name for name in names if shutil.which(name)]

    def open_files(self, prefix: str) -> list[str]:
        """The files that some process holds open, of those whose paths start so."""
        paths = set()
        for link in glob.iglob("/proc/[0-9]*/fd/*"):
            with contextlib.suppress(OSError):
                paths.add(os.readlink(link))
        return [path for path in paths if path.startswith(prefix)]

    def start(self, command: list[str], text: Input) -> int:
        job = Job(command, "".join(part if isinstance(part, str) else self._secrets[part["secret"]]
                                   for part in text))
        self._undo.append(job.stop)
        self._jobs[job.process.pid] = job
        return job.process.pid

    def wait(self, pid: int, seconds: float, words: str) -> dict[str, object]:
        """Until the job ends, or prints `words`. The status is None while it runs."""
        job, deadline = self._jobs[pid], time.monotonic() + seconds
        with contextlib.suppress(subprocess.TimeoutExpired):
            while words and job.process.poll() is None and time.monotonic() < deadline and \
                    words not in job.output(1) + job.output(2):
                time.sleep(0.02)
            job.process.wait(0 if words else seconds)
        done = {"status": job.process.returncode, "out": job.output(1), "err": job.output(2)}
        if done["status"] is not None:
            self._jobs.pop(pid).stop()
        return done

    def keep(self, name: str, command: list[str]) -> None:
        """Holds a command's output, which never leaves this host."""
        self._secrets[name] = subprocess.run(command, stdin=subprocess.DEVNULL, check=True,
                                             capture_output=True, text=True).stdout

    def on_release(self, script: str, arguments: list[str]) -> None:
        """A shell runs this when its input ends, and so also when the agent is killed."""
        shell = subprocess.Popen(
            ["sh", "-c", f"trap '' HUP INT TERM; read -r _; {script}", "sh", *arguments],
            stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
            start_new_session=True)

        def undo() -> None:
            assert shell.stdin
            shell.stdin.close()
            shell.wait()
        self._undo.append(undo)

    def answer_knocks(self, address: str, protocol: str, port: int, token: str) -> None:
        """Until the next stop_answering()."""
        door, closing = new_socket(address, protocol), threading.Event()
        door.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, protocol == "TCP")
        door.bind((address, port))
        door.setblocking(False)
        if protocol == "TCP":
            door.listen()

        def answer() -> None:
            while not closing.is_set():
                with contextlib.suppress(OSError):
                    if not select.select([door], [], [], 0.02)[0]:
                        continue
                    if protocol == "TCP":
                        with door.accept()[0] as caller:
                            caller.send(token.encode())
                    else:
                        knock, source = door.recvfrom(len(token))
                        door.sendto(token.encode()[:len(knock)], source)
            door.close()

        thread = threading.Thread(target=answer, daemon=True)
        thread.start()
        self._undo += [thread.join, closing.set]

    def stop_answering(self) -> None:
        self._release_to(len(self._undo) - 2)

    def knock(self, source: str, address: str, protocol: str, port: int, token: str,
              seconds: float) -> bool:
        """Whether the other agent, and nobody else, answers there."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError), new_socket(address, protocol) as caller:
                caller.settimeout(min(seconds, 2 if protocol == "TCP" else 1))
                caller.bind((source, 0))
                caller.connect((address, port))
                if protocol == "UDP":
                    caller.send(bytes(len(token)))
                if caller.recv(len(token)) == token.encode():
                    return True
            time.sleep(0.1)
        return False

    def release(self) -> None:
        """Undoes everything, newest first."""
        self._release_to(0)
        self._jobs.clear()

    def _release_to(self, depth: int) -> None:
        while len(self._undo) > depth:
            self._undo[-1]()
            self._undo.pop()

    def _serve(self) -> None:
        while line := self._next_line():
            name, arguments = json.loads(line)
            try:
                answer: dict[str, Any] = {"answer": getattr(self, name)(*arguments)}
            except (OSError, subprocess.SubprocessError) as error:
                answer = {"error": str(error)}
            say(**answer)


def main() -> None:
    def stay() -> None:
        for number in ENDINGS:
            signal.signal(number, lambda *_: None)

    def end(*_: object) -> None:
        stay()
        raise SystemExit

    agent = Agent()
    for number in ENDINGS:
        signal.signal(number, end)
    signal.alarm(LOGIN_SECONDS)
    try:
        agent._serve()
    except Exception as error:
        print(repr(error), file=sys.stderr)
    finally:
        try:
            stay()
            agent.release()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(STOP_SECONDS)  # there may be nobody to take these last words
            say(left=[name for _, name in socket.if_nameindex()])
        finally:
            os._exit(0)


if __name__ == "__main__":
    main()
