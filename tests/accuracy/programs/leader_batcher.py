"""No batching thread: the handler of a batch's first request sleeps, and then runs it for all."""

import os
import socket
import threading
import time

import decoys
import metrics
import phases
from cuda import Gpu
from windows import STEP_S, WINDOW_S


class Batcher:
    def __init__(self):
        self.gpu, self.lock, self.done = Gpu(), threading.Lock(), None
        self.track = phases.track()
        self.turn = threading.Lock()
        phases.enter("no_demand")

    def generate(self):
        with self.lock:
            is_leader = self.done is None
            done = self.done = self.done or threading.Event()
        if not is_leader:
            done.wait()
            return
        # Leaders take turns, so they can share the feeder's log.
        with self.turn:
            self.track.enter("batching")
            time.sleep(WINDOW_S)
            with self.lock:
                self.done = None
            self.gpu.call("cuCtxSetCurrent", self.gpu.context)
            self.gpu.launch(STEP_S)
            self.gpu.call("cuStreamSynchronize", None)
            self.track.enter("no_demand")
        done.set()

    def serve(self, client):
        with client:
            while client.recv(4096):
                self.generate()
                client.sendall(metrics.reply(b"token"))


if __name__ == "__main__":
    decoys.start()
    batcher, port = Batcher(), os.environ["PORT"]
    listener = socket.create_server(("127.0.0.1", int(port)))
    phases.publish("port", port)
    batcher.gpu.window()
    while True:
        threading.Thread(target=batcher.serve, args=(listener.accept()[0],), daemon=True).start()
