"""A server with a thread for each connection, and a batching window in front of its GPU.

The first argument is a style of `windows.py`, or `pipe` or `zeromq` for an engine process, or
`spin` for a worker that yields until there is work. The rest are options:

    tokenize, nap        each request first computes, or sleeps; for one client only
    loading, refusing    it reads weights for half the window, while requests queue, or get a 503
    mapping              requests queue for the whole window, while it touches cold mapped weights
    unix                 requests come on a Unix socket
    as-running, stuck    see `metrics.py`
"""

import itertools
import multiprocessing
import os
import queue
import socket
import sys
import threading

import decoys
import metrics
import phases
import windows
import work
from cuda import Gpu

STYLE, *OPTIONS = sys.argv[1:]
PREPARE = work.cpu if "tokenize" in OPTIONS else work.sleep if "nap" in OPTIONS else None
SCRATCH = os.environ["SCRATCH"]


class Front:
    def __init__(self):
        self.metrics, self.requests = metrics.Metrics(), queue.Queue()
        self.submit = self.requests.put
        self.numbers, self.pending = itertools.count(), {}
        self.is_refusing = "refusing" in OPTIONS

    def listen(self):
        servers = [socket.create_server(("127.0.0.1", int(os.environ["PORT"])))]
        if "unix" in OPTIONS:
            path = os.path.join(os.environ["LOGS"], "socket")
            servers.append(socket.create_server(path, family=socket.AF_UNIX))
        for server in servers:
            threading.Thread(target=self.accept, args=(server,), daemon=True).start()
        phases.publish("port", os.environ["PORT"])

    def accept(self, server):
        while True:
            threading.Thread(target=self.serve, args=(server.accept()[0],), daemon=True).start()

    def serve(self, client):
        is_logging = False
        with client:
            while head := client.recv(4096):
                if self.is_refusing:
                    client.sendall(metrics.UNAVAILABLE)
                elif head.startswith(b"GET"):
                    client.sendall(self.metrics.page())
                else:
                    if PREPARE and not is_logging:
                        phases.begin("front", "no_demand")
                        is_logging = True
                    client.sendall(self.generate())

    def generate(self):
        if PREPARE:
            PREPARE(0.12)
        number, done = next(self.numbers), threading.Event()
        self.pending[number] = done
        self.metrics.count(held=1)
        self.submit(number)
        done.wait()
        return metrics.reply(b"token")

    def start(self, batch):
        self.metrics.count(started=len(batch))

    def finish(self, batch):
        self.metrics.count(finished=len(batch))
        for number in batch:
            self.pending.pop(number).set()


def spin(requests, idle):
    while True:
        with phases.doing(idle):
            while requests.empty():
                os.sched_yield()
        yield windows.drain(requests)


def run(gpu, batches, start, finish):
    for batch in batches:
        start(batch)
        gpu.step(windows.STEP_S)
        finish(batch)


def in_one_process(front):
    gpu = Gpu()
    front.listen()
    window = gpu.window()
    while ("loading" in OPTIONS or front.is_refusing) and window.progress() < 0.5:
        work.disk(0.1)
    while "mapping" in OPTIONS and window.is_open():
        work.mapped(0.1)
    front.is_refusing = False
    style = spin if STYLE == "spin" else windows.STYLES[STYLE]
    idle = "after:front" if PREPARE else "no_demand"
    run(gpu, style(front.requests, idle), front.start, front.finish)


def zeromq_socket(kind, method):
    import zmq

    end = zmq.Context().socket(getattr(zmq, kind))
    getattr(end, method)(f"ipc://{SCRATCH}/requests")
    return end


def engine(pipe):
    requests = windows.Polled(pipe.poll, pipe.recv)
    if STYLE == "zeromq":
        end = zeromq_socket("PULL", "connect")
        requests = windows.Polled(lambda seconds: end.poll(seconds * 1000), end.recv_json)
    gpu = Gpu()
    pipe.send("ready")
    gpu.window()
    run(gpu, windows.deadline(requests, "no_demand"), pipe.send, pipe.send)


def with_an_engine(front):
    pipe, far = multiprocessing.Pipe()
    if os.fork() == 0:
        engine(far)
    send = zeromq_socket("PUSH", "bind").send_json if STYLE == "zeromq" else pipe.send
    lock = threading.Lock()

    def submit(number):
        with lock:
            send(number)

    front.submit = submit
    pipe.recv()
    decoys.start()
    front.listen()
    while True:
        front.start(pipe.recv())
        front.finish(pipe.recv())


if __name__ == "__main__":
    if STYLE in ("pipe", "zeromq"):
        with_an_engine(Front())
    decoys.start()
    in_one_process(Front())
