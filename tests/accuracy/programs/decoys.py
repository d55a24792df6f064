"""Threads and tasks that wait a lot, and that the GPU never waits for."""

import asyncio
import os
import threading
import time

import remote


def poll():
    with remote.connect("DECOY") as connection:
        while True:
            remote.call(connection, 1.7)


def timer():
    while True:
        time.sleep(remote.about(0.1))


def parked():
    threading.Event().wait()


def logger():
    with open(os.path.join(os.environ["SCRATCH"], "job.log"), "a") as log:
        while not threading.Event().wait(remote.about(0.25)):
            print(time.time(), "still running", file=log, flush=True)


def start():
    kinds = {decoy.__name__: decoy for decoy in (poll, timer, parked, logger)}
    for kind in os.environ["DECOYS"].split():
        threading.Thread(target=kinds[kind], daemon=True).start()


async def poll_task():
    while True:
        await remote.call_async("DECOY", 1.3)


async def timer_task(period=0.5):
    while True:
        await asyncio.sleep(remote.about(period))
