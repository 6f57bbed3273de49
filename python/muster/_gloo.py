"""Breaks the connections of PyTorch's Gloo groups, which have no abort of their own.

Without this, a rank that waits for a silent host, or for a peer that has already
seen a death, would wait out its whole timeout.
"""

import contextlib
import os
import pathlib
import re
import socket
import time

_PROCESS = pathlib.Path("/proc/self")


def _watched_by(thread: pathlib.Path) -> list[tuple[str, str]]:
    """Returns the descriptors, with their inodes, that a thread waits on in epoll."""
    for _ in range(100):
        # The number of the system call, and then its arguments.
        call = (thread / "syscall").read_text().split()
        if call[0] in ("232", "281", "441"):
            watched = (_PROCESS / "fdinfo" / str(int(call[1], 16))).read_text()
            return re.findall(r"^tfd: *(\d+) .* ino:([0-9a-f]+)", watched, re.MULTILINE)
        time.sleep(0.001)
    return []


def _shut(descriptor: int, inode: int) -> None:
    copy = os.dup(descriptor)
    try:
        # The number may have gone to another file since.
        if os.fstat(copy).st_ino == inode:
            with socket.fromfd(copy, socket.AF_INET, socket.SOCK_STREAM) as connection:
                connection.getpeername()  # Raises for a listener.
                connection.shutdown(socket.SHUT_RDWR)
    finally:
        os.close(copy)


def disconnect() -> None:
    for thread in (_PROCESS / "task").iterdir():
        with contextlib.suppress(OSError):
            if (thread / "comm").read_text().strip() != "gloo_tcp_loop":
                continue
            for descriptor, inode in _watched_by(thread):
                with contextlib.suppress(OSError):
                    _shut(int(descriptor), int(inode, 16))
