"""The front end of a server shaped like vLLM: asyncio HTTP, and ZeroMQ to an engine process.

Arguments are options: timers, telemetry, upstream, tokenize, stream, spin. It has one client at a
time. Its track says `no_demand` unless a request for the GPU is in progress.
"""

import asyncio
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


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class Front:
    def __init__(self):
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
                with phases.doing("cpu"):
                    await self.generate(writer)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async def generate(self, writer):
        if "upstream" in OPTIONS:
            with phases.doing("network"):
                await remote.call_async("UPSTREAM", 0.15)
        work.cpu(0.12 if "tokenize" in OPTIONS else 0.001)
        answer = HEADER
        with phases.doing("rest"):
            await self.requests.send(b"40" if "stream" in OPTIONS else b"5")
            while token := await self.outputs.recv():
                answer += chunk(token)
                if "stream" in OPTIONS:
                    writer.write(answer)
                    answer = b""
        writer.write(answer + chunk(b""))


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
