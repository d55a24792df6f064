"""A thread's log of what it is doing. `src/phases.rs` gives the format and the labels."""

import contextlib
import ctypes
import math
import mmap
import os
import resource
import struct
import threading
import time

LOGS = os.environ["LOGS"]
MARK = struct.Struct("<qqq24s")
LOG_BYTES = 32 << 20
WARM_UP_S = 0.4
COOL_DOWN_S = 0.3

# Unlike `os.pread`, this keeps the GIL, so logging does not change who waits for it.
_pread = ctypes.PyDLL(None).pread
_local = threading.local()


class Track:
    def __init__(self, name):
        with open(os.path.join(LOGS, f"{name}.track"), "x+b") as file:
            file.truncate(LOG_BYTES)
            self.log = mmap.mmap(file.fileno(), 0)
        self.schedstat = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        self.text = ctypes.create_string_buffer(96)
        self.children_us = 0
        self.label = None

    def enter(self, label):
        # Reading the CPU clock can end the time slice, so it comes first.
        cpu_us = time.thread_time_ns() // 1000 + self.children_us
        _pread(self.schedstat, self.text, 95, ctypes.c_long(0))
        now_us = time.time_ns() // 1000
        queued_us = int(self.text.value.split()[1]) // 1000
        self.log.write(MARK.pack(now_us, cpu_us, queued_us, label.encode()))
        self.label = label


def begin(name, label="cpu"):
    """Starts the calling thread's log."""
    _local.track = Track(name)
    enter(label)


def track():
    return _local.track


def enter(label):
    _local.track.enter(label)


@contextlib.contextmanager
def doing(label):
    before = _local.track.label
    enter(label)
    yield
    enter(before)


def count_children():
    """Counts the CPU time of the children that have ended as the calling thread's."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    _local.track.children_us = int((usage.ru_utime + usage.ru_stime) * 1e6)


def publish(name, text):
    """Tells the harness something. It never sees half a file."""
    path = os.path.join(LOGS, name)
    with open(f"{path}.partial", "w") as file:
        file.write(text)
    os.rename(f"{path}.partial", path)


class Window:
    """The whole UTC seconds that are scored for one GPU."""

    def __init__(self, gpu):
        self.start = math.ceil(time.time() + WARM_UP_S)
        self.end = self.start + int(os.environ["SECONDS_TO_RUN"])
        publish(f"gpu{gpu}.window", f"{self.start} {self.end}")

    def is_open(self):
        return time.time() < self.end + COOL_DOWN_S

    def progress(self):
        return (time.time() - self.start) / (self.end - self.start)
