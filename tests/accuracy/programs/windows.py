"""The ways in which people write a batching window. Each yields batches of requests for ever."""

import queue
import threading
import time

import phases

WINDOW_S = 0.2
STEP_S = 0.03


class Polled:
    """A pipe or a ZeroMQ socket with the methods of a queue."""

    def __init__(self, poll, receive):
        self.poll, self.receive = poll, receive

    def get(self, timeout=None):
        if timeout is not None and not self.poll(timeout):
            raise queue.Empty
        return self.receive()


def drain(requests):
    return [requests.get() for _ in range(requests.qsize())]


def sleep(requests, idle):
    while True:
        with phases.doing(idle):
            first = requests.get()
        with phases.doing("batching"):
            time.sleep(WINDOW_S)
        yield [first, *drain(requests)]


def deadline(requests, idle, idle_timeout=None):
    while True:
        batch = []
        with phases.doing(idle):
            while not batch:
                try:
                    batch.append(requests.get(timeout=idle_timeout))
                except queue.Empty:
                    pass
        end = time.monotonic() + WINDOW_S
        with phases.doing("batching"):
            try:
                while (left := end - time.monotonic()) > 0:
                    batch.append(requests.get(timeout=left))
            except queue.Empty:
                pass
        yield batch


def timeouts(requests, idle):
    """It is on a timer with no request too."""
    return deadline(requests, idle, idle_timeout=0.1)


def condition(requests, idle):
    while True:
        with requests.not_empty:
            with phases.doing(idle):
                requests.not_empty.wait_for(lambda: requests.queue)
            with phases.doing("batching"):
                requests.not_empty.wait_for(lambda: len(requests.queue) >= 64, WINDOW_S)
        yield drain(requests)


def polling(requests, idle):
    while True:
        with phases.doing(idle):
            while requests.empty():
                time.sleep(0.004)
        end = time.monotonic() + WINDOW_S
        with phases.doing("batching"):
            while time.monotonic() < end:
                time.sleep(0.004)
        yield drain(requests)


def relay(requests, idle):
    """As in Triton: one thread forms the batches, and another runs them."""
    batches = queue.Queue()

    def form():
        phases.begin("batcher")
        for batch in deadline(requests, idle):
            batches.put(batch)

    threading.Thread(target=form, daemon=True).start()
    while True:
        with phases.doing("after:batcher"):
            batch = batches.get()
        yield batch


def none(requests, idle):
    while True:
        with phases.doing(idle):
            first = requests.get()
        yield [first]


STYLES = {s.__name__: s for s in (sleep, deadline, timeouts, condition, polling, relay, none)}
