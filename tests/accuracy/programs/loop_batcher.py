"""One asyncio loop that holds requests for a batch, runs the GPU and answers scrapes."""

import asyncio
import contextlib
import os

import decoys
import metrics
import phases
from cuda import Gpu
from windows import STEP_S, WINDOW_S

METRICS = metrics.Metrics()


async def serve(requests, reader, writer):
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            if (await reader.readuntil(b"\r\n\r\n")).startswith(b"GET"):
                writer.write(METRICS.page())
                continue
            done = asyncio.Event()
            METRICS.count(held=1)
            requests.put_nowait(done)
            await done.wait()
            writer.write(metrics.reply(b"token"))
    writer.close()


async def collect(requests):
    with phases.doing("no_demand"):
        batch = [await requests.get()]
    now = asyncio.get_running_loop().time
    end = now() + WINDOW_S
    with phases.doing("batching"), contextlib.suppress(TimeoutError):
        while True:
            batch.append(await asyncio.wait_for(requests.get(), end - now()))
    return batch


async def main():
    gpu, requests = Gpu(), asyncio.Queue()
    port = os.environ["PORT"]
    await asyncio.start_server(lambda *ends: serve(requests, *ends), "127.0.0.1", int(port))
    phases.publish("port", port)
    timer = asyncio.create_task(decoys.timer_task())
    gpu.window()
    while not timer.done():
        batch = await collect(requests)
        METRICS.count(started=len(batch))
        gpu.step(STEP_S)
        METRICS.count(finished=len(batch))
        for done in batch:
            done.set()


if __name__ == "__main__":
    decoys.start()
    asyncio.run(main())
