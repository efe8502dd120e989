"""A bounded flood, for the length of a `with` block."""

import contextlib
import threading
from typing import Callable, Iterator


@contextlib.contextmanager
def flood(burst: Callable[[], object], pause: float, bursts: int) -> Iterator[None]:
    """The block starts after 20 bursts, and must end before the last."""
    begun, done = threading.Event(), threading.Event()

    def run() -> None:
        for number in range(bursts):
            burst()
            if number == 20:
                begun.set()
            if done.wait(pause):
                return
    thread = threading.Thread(target=run)
    thread.start()
    try:
        assert begun.wait(30)
        yield
        assert thread.is_alive(), "the flood ended first"
    finally:
        done.set()
        thread.join()
