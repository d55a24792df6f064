"""A job whose feeder is an asyncio loop, which it shares with decoy tasks."""

import asyncio
import concurrent.futures
import sys

import decoys
import phases
import remote
import work
from cuda import Gpu

POOL = concurrent.futures.ThreadPoolExecutor(1, initializer=phases.begin, initargs=("pool", "rest"))


async def prepare(kind):
    if kind == "network":
        with phases.doing("network"):
            await remote.call_async("UPSTREAM", 0.12)
    elif kind == "sleep":
        with phases.doing("sleep"):
            await asyncio.sleep(remote.about(0.12))
    else:
        with phases.doing("after:pool"):
            await asyncio.get_running_loop().run_in_executor(POOL, work.do, kind)


async def main(kind):
    gpu = Gpu()
    tasks = [asyncio.create_task(task) for task in (decoys.poll_task(), decoys.timer_task())]
    window = gpu.window()
    while window.is_open():
        await prepare(kind)
        gpu.step()
    for task in tasks:
        task.cancel()


if __name__ == "__main__":
    decoys.start()
    asyncio.run(main(sys.argv[1]))
