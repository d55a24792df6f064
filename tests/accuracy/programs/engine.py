"""The engine of `server.py`: input and output threads, and a main thread that waits on a queue.

With `spin`, the GPU belongs to a worker process that yields in a loop until there is a step to run.
"""

import mmap
import os
import queue
import sys
import threading

import decoys
import phases
import work
import zmq
from cuda import Gpu

STEP_S = 0.008


class Worker:
    """Takes orders through one byte of shared memory, which it clears when it has done one."""

    def __init__(self):
        self.order = mmap.mmap(-1, 1)
        self.order[0] = 1
        if os.fork() == 0:
            self.serve()
        phases.begin("engine")
        self.wait()

    def serve(self):
        gpu = Gpu()
        gpu.window()
        while True:
            self.order[0] = 0
            with phases.doing("spin:engine"):
                while not self.order[0]:
                    os.sched_yield()
            gpu.step(STEP_S)

    def step(self, _seconds):
        self.order[0] = 1
        self.wait()

    def wait(self):
        with phases.doing("rest"):
            while self.order[0]:
                os.sched_yield()


def read_requests(context, requests):
    socket = context.socket(zmq.PULL)
    socket.connect(f"ipc://{os.environ['SCRATCH']}/requests")
    while True:
        requests.put(int(socket.recv()))


def write_outputs(context, outputs):
    socket = context.socket(zmq.PUSH)
    socket.connect(f"ipc://{os.environ['SCRATCH']}/outputs")
    while True:
        socket.send(outputs.get())


def main():
    if "spin" in sys.argv:
        gpu = Worker()
    else:
        gpu = Gpu()
        gpu.window()
    decoys.start()
    context, requests, outputs = zmq.Context(), queue.Queue(), queue.Queue()
    threading.Thread(target=read_requests, args=(context, requests), daemon=True).start()
    threading.Thread(target=write_outputs, args=(context, outputs), daemon=True).start()
    outputs.put(b"ready")
    while True:
        with phases.doing("after:front"):
            tokens = requests.get()
        for _ in range(tokens):
            work.interpret(0.001)
            gpu.step(STEP_S)
            outputs.put(b"token")
        outputs.put(b"")


if __name__ == "__main__":
    main()
