"""A job that starts in stages, given as arguments such as `imports:2 context mapped:2 work:2`.

It prints its own log as JSON: for each step its name, start, end and the bytes that it read.
WEIGHTS is the port of a server that sends the weights, which are otherwise `dataset.bin`.
"""

import ctypes
import importlib
import json
import mmap
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator

import common

URL = f"http://127.0.0.1:{os.environ.get('WEIGHTS')}/"
gpus: list[common.Gpu] = []


def until(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield


def imports(seconds: float) -> None:
    for name in ("asyncio", "decimal", "email.mime.text", "sqlite3", "ssl", "unittest"):
        importlib.import_module(name)
    for _ in until(seconds):
        sum(range(10_000))


def download(_: float) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(URL) as reply, open(common.COLD_FILE, "wb") as file:
        while chunk := reply.read(1 << 20):
            file.write(chunk)
        os.fsync(file.fileno())


def fetch(_: float) -> None:
    """The same download, by a child."""
    subprocess.run([sys.executable, __file__, "download"], check=True, stdout=subprocess.DEVNULL)


def mapped(seconds: float) -> int:
    """Faults the weights in page by page, with no read call, from the disk each time."""
    touched, deadline = 0, time.monotonic() + seconds
    with open(common.COLD_FILE, "rb") as file:
        while time.monotonic() < deadline:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
                pages.madvise(mmap.MADV_RANDOM)
                for start in range(0, len(pages), 1 << 20):
                    if time.monotonic() < deadline:
                        touched += len(pages[start : start + (1 << 20) : 4096]) * 4096
    return touched


def context(_: float) -> None:
    gpus.append(common.Gpu())


def allocate(gib: float) -> None:
    for _ in range(int(gib * 4)):
        address, size = ctypes.c_uint64(), ctypes.c_size_t(1 << 28)
        assert gpus[0].cuda.cuMemAlloc_v2(ctypes.byref(address), size) == 0


def work(seconds: float) -> None:
    for _ in until(seconds):
        gpus[0].step(0.05)


def serve(seconds: float) -> None:
    """Prints its port to stderr, and answers one request after that much work."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        print(server.getsockname()[1], file=sys.stderr, flush=True)
        with server.accept()[0] as client:
            client.recv(1)
            log.append({"step": "asked", "start": time.time(), "end": time.time()})
            work(seconds)
            client.sendall(b"!")


STEPS = (imports, download, fetch, mapped, context, allocate, work, serve, time.sleep)
log: list[dict[str, object]] = []

common.start_decoys()
for argument in sys.argv[1:]:
    name, _, amount = argument.partition(":")
    start = time.time()
    size = next(step for step in STEPS if step.__name__ == name)(float(amount or 0))
    log.append({"step": name, "start": start, "end": time.time(), "bytes": size})
print(json.dumps(log))
