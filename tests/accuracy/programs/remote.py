"""The harness's slow servers. A request is a line with the delay in milliseconds."""

import asyncio
import os
import random
import socket


def about(value):
    """Jitter keeps a loop from locking on to a sampler's period."""
    return value * random.uniform(0.75, 1.25)


def address(server):
    host, port = os.environ[server].split(":")
    return host, int(port)


def request(seconds):
    return b"%d\n" % (about(seconds) * 1000)


def connect(server):
    return socket.create_connection(address(server))


def call(connection, seconds):
    connection.sendall(request(seconds))
    assert connection.recv(1)


async def call_async(server, seconds):
    reader, writer = await asyncio.open_connection(*address(server))
    writer.write(request(seconds))
    await reader.readexactly(1)
    writer.close()
