"""Stops one thread of a broker while its other threads run, as a debugger does."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x4000_0000


def ptrace(request: int, thread: int) -> None:
    if ctypes.CDLL(None, use_errno=True).ptrace(request, thread, None, None):
        raise OSError(ctypes.get_errno(), "cannot trace a thread of the broker")


@contextmanager
def stopped_thread(process: int, prefix: str) -> Iterator[None]:
    """Stops the thread whose name begins with `prefix`."""
    names = Path(f"/proc/{process}/task").glob("*/comm")
    ids = (it.parent.name for it in names if it.read_text().startswith(prefix))
    thread = int(next(ids))
    ptrace(PTRACE_SEIZE, thread)
    ptrace(PTRACE_INTERRUPT, thread)
    os.waitpid(thread, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, thread)
