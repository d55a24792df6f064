"""One thread around `select`, whose time-out is the end of the batching window."""

import os
import select
import socket
import time

import decoys
import metrics
import phases
from cuda import Gpu
from windows import STEP_S, WINDOW_S


def main():
    gpu, port = Gpu(), os.environ["PORT"]
    listener = socket.create_server(("127.0.0.1", int(port)))
    phases.publish("port", port)
    gpu.window()
    sockets, batch, end = [listener], [], 0.0
    while True:
        timeout = max(end - time.monotonic(), 0) if batch else None
        with phases.doing("batching" if batch else "no_demand"):
            ready = select.select(sockets, [], [], timeout)[0]
        for client in ready:
            if client is listener:
                sockets.append(listener.accept()[0])
            elif not client.recv(4096):
                sockets.remove(client)
            else:
                end = end if batch else time.monotonic() + WINDOW_S
                batch.append(client)
        if batch and time.monotonic() >= end:
            gpu.step(STEP_S)
            while batch:
                batch.pop().sendall(metrics.reply(b"token"))


if __name__ == "__main__":
    decoys.start()
    main()
