"""Training loops in one process. The first argument names the loop, and the rest go to it."""

import ctypes
import http.server
import queue
import sys
import threading

import decoys
import phases
import remote
import work
from cuda import Gpu


def run(gpu, prepare, kernel_s=0.02):
    window = gpu.window()
    while window.is_open():
        prepare()
        gpu.step(kernel_s)


def serial(kinds):
    run(Gpu(), lambda: work.do(kinds))


def long_kernels(kinds, sync):
    """Most of the feeder's time goes to waiting for the GPU."""
    run(Gpu(sync=sync), lambda: work.do(kinds, 0.06), kernel_s=0.11)


def prefetch(sync):
    """The download is hidden behind the kernel. Only the CPU work leaves the GPU idle."""
    gpu = Gpu(sync=sync)
    window = gpu.window()
    while window.is_open():
        gpu.launch(0.1)
        work.network(0.065)
        gpu.synchronize()
        work.cpu(0.06)


def changing(first, second):
    gpu = Gpu()
    window = gpu.window()
    while window.is_open():
        work.do(first if window.progress() < 0.5 else second)
        gpu.step()


def hanging():
    gpu = Gpu()
    window = gpu.window()
    while window.progress() < 0.1:
        work.cpu(0.03)
        gpu.step(0.05)
    work.network(86_400)


def producer(kinds):
    batches = queue.Queue(2)

    def produce():
        phases.begin("producer", "rest")
        while True:
            batches.put(work.do(kinds))

    def take():
        with phases.doing("stage:producer"):
            batches.get()

    threading.Thread(target=produce, daemon=True).start()
    run(Gpu(), take)


def gil():
    """A background thread computes in Python, and each call into the driver gives it the GIL."""
    gpu = Gpu()
    threading.Thread(target=work.interpret, args=[86_400], daemon=True).start()
    window = gpu.window()
    phases.enter("gil")
    while window.is_open():
        for _ in range(8):
            gpu.launch(0.001)
        gpu.synchronize("gpu+gil")


def allocating():
    gpu = Gpu()
    run(gpu, lambda: gpu.grow(int(remote.about(512 << 20))))


def loading_modules():
    gpu = Gpu()
    run(gpu, lambda: [gpu.load_module() for _ in range(3)])


def copying():
    gpu = Gpu()
    host = ctypes.create_string_buffer(200 << 20)
    run(gpu, lambda: gpu.copy_in_and_out(host))


def with_metrics(kinds):
    class Metrics(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"steps_total 1\n")

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Metrics)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    phases.publish("port", str(server.server_port))
    serial(kinds)


if __name__ == "__main__":
    decoys.start()
    globals()[sys.argv[1]](*sys.argv[2:])
