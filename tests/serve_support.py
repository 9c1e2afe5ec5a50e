"""Commands in processes of their own, and ports on loopback."""

import socket
import subprocess
import time
from contextlib import contextmanager

from training_support import COMMAND


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "it did not happen in time"
        time.sleep(0.02)
    return result


@contextmanager
def running(line):
    """Its stdin and stderr are pipes."""
    command = [*COMMAND, *line.split()]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def next_port(process):
    """Of the next address that the command announces."""
    seen = []
    for line in process.stderr:
        if "http://127.0.0.1:" in line and ("Serving on" in line or "is at" in line):
            return int(line.rpartition(":")[2].partition(";")[0])
        seen.append(line)
    raise AssertionError("".join(seen))


def request_stream(port, path="/", host="localhost"):
    """The bare socket as a file, and the response's header."""
    with socket.create_connection(("127.0.0.1", port), timeout=60) as client:
        client.sendall(f"GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        file = client.makefile("rb")
    return file, b"".join(iter(file.readline, b"\r\n")).decode().lower()
