"""Jobs without PyTorch. The first argument names the shape; the second, if any, the work."""

import asyncio
import collections
import concurrent.futures as futures
import ctypes
import mmap
import multiprocessing
import os
import queue
import socket
import subprocess
import sys
import threading
import time

import common


def serial(work):
    gpu = common.Gpu()
    for _ in common.for_a_while():
        common.load(work)
        gpu.step(0.1)


def blocking(work):
    """Synchronizes by blocking, from a thread other than the main one."""

    def feed():
        gpu = common.Gpu(flags=common.BLOCKING_SYNC)
        for _ in common.for_a_while():
            common.load(work)
            gpu.step(0.2)

    feeder = threading.Thread(target=feed)
    feeder.start()
    feeder.join()


def listening(work):
    with socket.create_server(("127.0.0.1", 0)):
        blocking(work)


def pools(work):
    """A thread pool in front of a process pool."""
    gpu = common.Gpu()
    context = multiprocessing.get_context("spawn")
    with (
        futures.ProcessPoolExecutor(2, context) as processes,
        futures.ThreadPoolExecutor(2) as threads,
    ):

        def request():
            return threads.submit(lambda: processes.submit(common.load, work).result())

        pending = collections.deque([request(), request()])
        for _ in common.for_a_while():
            pending.popleft().result()
            pending.append(request())
            gpu.step()


def child(work):
    """Reads batches from a long-lived program."""
    gpu = common.Gpu()
    with subprocess.Popen(
        [sys.executable, common.__file__, work], stdout=subprocess.PIPE
    ) as loader:
        for _ in loader.stdout:
            gpu.step()


def shell():
    """Starts a shell for each batch. The program that wakes it is not the one that was slow."""
    gpu = common.Gpu()
    for _ in common.for_a_while():
        subprocess.run("sleep 0.3; /bin/echo batch; true", shell=True, stdout=subprocess.PIPE)
        gpu.step(0.1)


def impatient():
    """Waits for a child with a time-out, which Python does by polling, from a joined thread."""

    def feed():
        gpu = common.Gpu()
        once = [sys.executable, common.__file__, "network"]
        subprocess.run(once, stdout=subprocess.DEVNULL, timeout=600)
        gpu.step(0.0)

    feeder = threading.Thread(target=feed)
    feeder.start()
    while feeder.is_alive():
        feeder.join(0.3)
    common.Gpu().step(0.5)


def event_loop():
    async def train():
        gpu = common.Gpu()
        reader, writer = await asyncio.open_connection("127.0.0.1", os.environ["SERVER"])
        for _ in common.for_a_while():
            writer.write(b"?")
            await reader.readexactly(1)
            gpu.step()

    asyncio.run(train())


def hang():
    """Retries a timed wait for a producer whose server stops answering."""
    gpu, batches = common.Gpu(), queue.Queue()

    def produce():
        for _ in range(6):
            time.sleep(0.02)
            batches.put(None)
        common.call("SERVER")

    threading.Thread(target=produce, daemon=True).start()
    while True:
        try:
            batches.get(timeout=0.4)
            gpu.step(0.001)
        except queue.Empty:
            print("waiting", flush=True)


def stdin():
    gpu = common.Gpu()
    for _ in sys.stdin:
        gpu.step()


def gil():
    def hog():
        while True:
            pass

    gpu = common.Gpu()
    threading.Thread(target=hog, daemon=True).start()
    for _ in common.for_a_while():
        gpu.step(0.001)


def crowded():
    """Shares one core with four programs that compute."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    spin = [sys.executable, "-c", "import os\nwhile os.getppid() == int(os.sys.argv[1]): pass"]
    for _ in range(4):
        subprocess.Popen([*spin, str(os.getpid())])
    serial("cpu")


def prefetch():
    """Computes while the GPU is idle, and calls a server while it is busy."""
    gpu = common.Gpu()
    os.unlink(os.environ["CUDA"])
    for _ in common.for_a_while():
        common.cpu()
        assert gpu.cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(1)) == 0
        gpu.launch(0.2)
        common.network()
        assert gpu.cuda.cuStreamSynchronize_ptsz(None) == 0


def scan():
    """Maps a file of holes. That needs no disk, only pages to cache it in."""
    gpu = common.Gpu()
    with open(os.path.join(common.SCRATCH, "holes.bin"), "w+b", buffering=0) as holes:
        holes.truncate(256 << 20)
        pages = mmap.mmap(holes.fileno(), 0, prot=mmap.PROT_READ)
        for _ in common.for_a_while():
            sum(pages[:: mmap.PAGESIZE])
            gpu.step()


def late(index):
    """Takes its GPU only after two seconds of calls, and is then busy half of the time."""
    until = time.monotonic() + 2
    while time.monotonic() < until:
        common.network()
    gpu = common.Gpu(int(index))
    for _ in common.for_a_while():
        gpu.step(0.25)
        time.sleep(0.25)


if __name__ == "__main__":
    common.start_decoys()
    globals()[sys.argv[1]](*sys.argv[2:])
