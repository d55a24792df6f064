"""The simulated GPU, the bottlenecks and the decoys that the test jobs share.

The test passes its set-up in the environment: CUDA (the library), SERVER and DECOY (loopback
ports), SCRATCH (a folder on disk) and SECONDS_TO_RUN.
"""

import ctypes
import mmap
import os
import random
import socket
import threading
import time
import zlib

SECONDS = float(os.environ.get("SECONDS_TO_RUN", "5"))
SCRATCH = os.environ.get("SCRATCH", ".")
COLD_FILE = os.path.join(SCRATCH, "dataset.bin")
COLD_BYTES = 64 << 20
BLOCKING_SYNC = 4


class Gpu:
    def __init__(self, index=0, flags=0):
        self.cuda = ctypes.CDLL(os.environ["CUDA"])
        self.context = ctypes.c_void_p()
        assert self.cuda.cuInit(0) == 0
        assert self.cuda.cuCtxCreate_v2(ctypes.byref(self.context), flags, index) == 0

    def launch(self, seconds):
        duration = ctypes.c_uint64(int(seconds * 1e6))
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(duration))
        assert self.cuda.cuLaunchKernel(None, 1, 1, 1, 1, 1, 1, 0, None, parameters, None) == 0

    def step(self, seconds=0.02):
        self.launch(seconds)
        assert self.cuda.cuCtxSynchronize() == 0


def for_a_while():
    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        yield


def call(port_variable):
    with socket.create_connection(("127.0.0.1", int(os.environ[port_variable])), 600) as server:
        server.sendall(b"?")
        return server.recv(1)


def start_decoys():
    """Two threads that long-poll a socket for the job's whole life."""

    def poll():
        while True:
            call("DECOY")

    for _ in range(2):
        threading.Thread(target=poll, daemon=True).start()


def network():
    call("SERVER")


def cpu():
    packed = zlib.compress(bytes(range(256)) * 256)
    until = time.thread_time() + 0.15
    while time.thread_time() < until:
        sum(zlib.decompress(packed)[::7])


def cold_reads(read):
    """Reads scattered pages for a while, evicting the file first."""
    descriptor = os.open(COLD_FILE, os.O_RDONLY)
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)
    until = time.monotonic() + 0.15
    while time.monotonic() < until:
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        read(descriptor, [page * 4096 for page in random.sample(range(COLD_BYTES // 4096), 200)])
    os.close(descriptor)


def disk():
    cold_reads(lambda descriptor, offsets: [os.pread(descriptor, 65536, at) for at in offsets])


def mapped():
    def touch(descriptor, offsets):
        with mmap.mmap(descriptor, 0, prot=mmap.PROT_READ) as pages:
            pages.madvise(mmap.MADV_RANDOM)
            sum(pages[at] for at in offsets)

    cold_reads(touch)


def sleep():
    time.sleep(0.15)


def load(work):
    {"network": network, "cpu": cpu, "disk": disk, "mapped": mapped, "sleep": sleep}[work]()


if __name__ == "__main__":
    import sys

    for _ in for_a_while():
        load(sys.argv[1])
        print("batch", flush=True)
