"""Jobs for the daemon to find. Each says `ready` once it holds a GPU, and ends by itself."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time

import common


def hold():
    gpu = common.Gpu()
    gpu.step(0.05)
    print("ready", flush=True)
    return gpu


def idle():
    hold()
    time.sleep(common.SECONDS)


def stuck():
    """Is deep in a call that never returns."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.set_inheritable(True)
        keeper = ["setsid", "--fork", "sleep", str(common.SECONDS)]
        subprocess.run(keeper, pass_fds=[silent.fileno()], stdout=subprocess.DEVNULL)
        address = silent.getsockname()
    with socket.create_connection(address, 600) as server:
        server.sendall(b"?")
        hold()
        server.recv(1)


def settled():
    """Works among sleeping threads until it is told to sleep too."""
    for _ in range(100):
        threading.Thread(target=time.sleep, args=[common.SECONDS], daemon=True).start()
    gpu = hold()
    while not select.select([sys.stdin], [], [], 0.1)[0]:
        gpu.step(0.05)
    time.sleep(common.SECONDS)


def front():
    """Listens, and hands each request to a child that holds the GPU, as vLLM does."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    child = subprocess.Popen([sys.executable, __file__, "engine"], **pipes)
    child.stdout.readline()
    with socket.create_server(("127.0.0.1", 0)) as server:
        print("ready", server.getsockname()[1], flush=True)
        while True:
            with server.accept()[0] as client:
                client.recv(1)
                child.stdin.write(b"\n")
                child.stdin.flush()
                client.sendall(child.stdout.readline())


def engine():
    gpu = hold()
    for _ in sys.stdin:
        gpu.step(0.1)
        print("done", flush=True)


def caller():
    """Calls another job of this host between its steps."""
    gpu = hold()
    for _ in common.for_a_while():
        common.network()
        gpu.step(0.01)


def greedy():
    """Takes memory until it is killed, once it has been told to."""
    hold()
    sys.stdin.readline()
    kept = []
    for _ in range(512):
        kept.append(b"x" * (1 << 20))


def storms():
    """Obeys lines of `forks SECONDS`, `threads COUNT`, `churn COUNT` and `join`."""
    gpu, threads = hold(), []
    threading.stack_size(64 << 10)
    for line in sys.stdin:
        order, amount = (line.split() + ["0"])[:2]
        if order == "forks":
            loop = ["timeout", amount, "sh", "-c", "while :; do (:); done"]
            for storm in [subprocess.Popen(loop) for _ in range(2)]:
                storm.wait()
        elif order == "threads":
            for _ in range(int(amount)):
                go = threading.Event()
                thread = threading.Thread(target=go.wait, daemon=True)
                thread.start()
                threads.append((thread, go))
        elif order == "churn":
            for _ in range(int(amount)):
                brief = threading.Thread()
                brief.start()
                brief.join()
        elif order == "join":
            # One by one: thousands that wake together can fight over the GIL for minutes.
            while threads:
                thread, go = threads.pop()
                go.set()
                thread.join()
        gpu.step(0.05)
        print("done", flush=True)


if __name__ == "__main__":
    signal.alarm(int(os.environ.get("SECONDS_TO_LIVE", "120")))
    globals()[sys.argv[1]]()
