"""The bottlenecks. Each takes about `seconds`, and logs itself on the calling thread's track."""

import fcntl
import functools
import hashlib
import mmap
import os
import random
import subprocess
import time

import phases
import remote

SCRATCH = os.environ["SCRATCH"]
DATASET = os.path.join(SCRATCH, "dataset.bin")
# Reads are large, so that the interpreter's share of an I/O phase is negligible.
READ_BYTES = 1 << 20
BLOCK = bytes(range(256)) * 4096


def repeat(seconds, clock=time.monotonic):
    end = clock() + remote.about(seconds)
    while clock() < end:
        yield


def network(seconds):
    with phases.doing("network"), remote.connect("UPSTREAM") as connection:
        remote.call(connection, seconds)


def interpret(seconds):
    for _ in repeat(seconds, time.thread_time):
        sum(number * number % 7 for number in range(4000))


def cpu(seconds):
    with phases.doing("cpu"):
        interpret(seconds)


def digest(seconds):
    """CPU work that releases the GIL."""
    with phases.doing("cpu"):
        for _ in repeat(seconds, time.thread_time):
            hashlib.sha512(BLOCK)


def sleep(seconds):
    with phases.doing("sleep"):
        time.sleep(remote.about(seconds))


def disk(seconds):
    descriptor = os.open(DATASET, os.O_RDONLY | os.O_DIRECT)
    blocks = os.fstat(descriptor).st_size // READ_BYTES
    with phases.doing("storage"):
        for _ in repeat(seconds):
            os.preadv(descriptor, [aligned_buffer()], random.randrange(blocks) * READ_BYTES)
    os.close(descriptor)


@functools.cache
def aligned_buffer():
    return mmap.mmap(-1, READ_BYTES, flags=mmap.MAP_PRIVATE)


def buffered(seconds):
    """Reads through the page cache, which has none of the file."""
    with open(DATASET, "rb", buffering=0) as file, phases.doing("storage"):
        for _ in repeat(seconds):
            if not file.readinto(aligned_buffer()):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                file.seek(0)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def mapped(seconds):
    with open(DATASET, "rb") as file:
        for _ in repeat(seconds):
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages:
                pages.madvise(mmap.MADV_RANDOM)
                with phases.doing("storage"):
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    pages[:: 16 * mmap.PAGESIZE]


def fuse(seconds):
    path = os.path.join(SCRATCH, "mount", "shard")
    with phases.doing("storage"), open(path, "rb", buffering=0) as file:
        for _ in repeat(seconds):
            file.read(65536)


def checkpoint(seconds):
    path = os.path.join(SCRATCH, "checkpoint")
    with phases.doing("storage"):
        for _ in repeat(seconds):
            with open(f"{path}.partial", "wb", buffering=0) as file:
                for _ in range(16):
                    file.write(BLOCK)
                os.fsync(file.fileno())
            os.rename(f"{path}.partial", path)


def lock(_seconds):
    with open(os.path.join(SCRATCH, "shared.lock")) as file, phases.doing("lock"):
        fcntl.flock(file, fcntl.LOCK_EX)


def compiler(_seconds):
    """A compiler cannot log, so only the CPU time that it is known to have used is explained."""
    loop = "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) a[i] += a[j] * {0} / (i + {0});"
    source = "".join(f"void f{n}(float *a, int n) {{ {loop.format(n)} }}\n" for n in range(1, 100))
    with phases.doing("cpu"):
        command = ["cc", "-O3", "-S", "-x", "c", "-o", os.devnull, "-"]
        subprocess.run(command, input=source.encode(), check=True)
        phases.count_children()


KINDS = (network, cpu, digest, sleep, disk, buffered, mapped, fuse, checkpoint, lock, compiler)


def do(names, seconds=0.12):
    """Does each kind of work in a list such as `network+cpu`, for an equal share of the time."""
    kinds = {kind.__name__: kind for kind in KINDS}
    names = names.split("+")
    for name in names:
        kinds[name](seconds / len(names))
