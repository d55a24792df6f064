"""The front end of a server shaped like vLLM: asyncio HTTP, and ZeroMQ to an engine process.

Arguments are options: timers, telemetry, upstream, tokenize, long-prompt, stream, spin. A request
to `/retrieve` first waits seconds for the upstream. The engine takes one request at a time.
"""

import asyncio
import collections
import contextlib
import math
import os
import subprocess
import sys

import decoys
import phases
import remote
import work
import zmq
import zmq.asyncio

OPTIONS = sys.argv[1:]
HEADER = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
TOKENIZE_S = 0.8 if "long-prompt" in OPTIONS else 0.12 if "tokenize" in OPTIONS else 0.001


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class Demand:
    """Logs one label for all the open requests for the GPU, whose phases do not nest.

    A call that any of them waits for comes before a wait for the engine. Under each of these
    labels, the time that the thread runs counts as `cpu`.
    """

    PRECEDENCE = ("network", "rest", "cpu")

    def __init__(self):
        self.requests = collections.Counter()

    @contextlib.contextmanager
    def doing(self, label):
        self.count(label, 1)
        try:
            yield
        finally:
            self.count(label, -1)

    def count(self, label, change):
        self.requests[label] += change
        phases.enter(next(filter(self.requests.get, self.PRECEDENCE), "no_demand"))


class Front:
    def __init__(self):
        self.demand, self.engine = Demand(), asyncio.Lock()
        context = zmq.asyncio.Context()
        self.requests, self.outputs = context.socket(zmq.PUSH), context.socket(zmq.PULL)
        self.requests.bind(f"ipc://{os.environ['SCRATCH']}/requests")
        self.outputs.bind(f"ipc://{os.environ['SCRATCH']}/outputs")

    async def serve(self, reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                if head.startswith(b"GET"):
                    writer.write(HEADER + chunk(b"requests_running 0\n" * 200) + chunk(b""))
                    return
                with self.demand.doing("cpu"):
                    await self.generate(head.split()[1], writer)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async def generate(self, path, writer):
        held = bytearray()
        send = writer.write if "stream" in OPTIONS else held.extend
        send(HEADER)
        if path == b"/retrieve" or "upstream" in OPTIONS:
            with self.demand.doing("network"):
                await remote.call_async("UPSTREAM", 4 if path == b"/retrieve" else 0.15)
        # In slices, since a phase that the end of the run cuts short has no CPU time in the log.
        slices = math.ceil(TOKENIZE_S / 0.05)
        for _ in range(slices):
            work.cpu(TOKENIZE_S / slices)
        with self.demand.doing("rest"):
            async with self.engine:
                await self.requests.send(b"40" if "stream" in OPTIONS else b"5")
                while token := await self.outputs.recv():
                    send(chunk(token))
        writer.write(held + chunk(b""))


async def telemetry():
    while True:
        await remote.call_async("UPSTREAM", 0.3)
        await asyncio.sleep(remote.about(0.4))


async def main():
    phases.begin("front", "no_demand")
    front = Front()
    engine = os.path.join(os.path.dirname(__file__), "engine.py")
    subprocess.Popen([sys.executable, engine, *OPTIONS])
    await front.outputs.recv()
    server = await asyncio.start_server(front.serve, "127.0.0.1", 0)
    phases.publish("port", str(server.sockets[0].getsockname()[1]))
    tasks = [server.serve_forever(), decoys.timer_task(5)]
    if "timers" in OPTIONS:
        tasks += [decoys.timer_task(0.05), decoys.timer_task(0.3), decoys.poll_task()]
    if "telemetry" in OPTIONS:
        tasks.append(telemetry())
    await asyncio.gather(*tasks)


if __name__ == "__main__":
    decoys.start()
    asyncio.run(main())
