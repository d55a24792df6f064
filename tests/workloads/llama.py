"""Runs a real llama-server twice on one port, under load, and prints the counts in its replies.

Usage: llama.py PORT PRELOAD SERVER_COMMAND...
"""

import http.client
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

PORT = int(sys.argv[1])
CLIENTS = 4
# The server counts a reply's tokens when it ends, and has to be scraped once more after that.
LINGER_SECONDS = 1.5


def call(method: str, path: str, body: object = None) -> tuple[int, bytes]:
    connection = http.client.HTTPConnection("127.0.0.1", PORT, timeout=120)
    try:
        connection.request(method, path, None if body is None else json.dumps(body))
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


def is_ready() -> bool:
    try:
        return call("GET", "/health")[0] == 200
    except OSError:
        return False


def ask(number: int) -> dict[str, Any]:
    """Every other reply is streamed, and every third prompt may come from the cache."""
    is_streamed = number % 2 == 1
    request = {
        "prompt": f"Here is a list of the {number + 2} longest rivers in the world:",
        "max_tokens": 40 + number,
        "temperature": 0,
        "ignore_eos": True,
        "cache_prompt": number % 3 == 2,
        "stream": is_streamed,
        "stream_options": {"include_usage": True},
    }
    status, body = call("POST", "/v1/completions", request)
    assert status == 200, body
    if is_streamed:
        body = [line for line in body.splitlines() if b'"usage"' in line][-1].removeprefix(b"data:")
    usage: dict[str, Any] = json.loads(body)["usage"]
    return usage


def serve(requests: int) -> tuple[list[dict[str, Any]], bytes]:
    """The usage in each reply, and the last page of metrics."""
    environment = os.environ | {"LD_PRELOAD": sys.argv[2]}
    with subprocess.Popen(sys.argv[3:], env=environment, stdout=sys.stderr) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_ready():
                assert server.poll() is None and time.monotonic() < deadline, "it did not start"
                time.sleep(0.05)
            with ThreadPoolExecutor(CLIENTS) as clients:
                usages = list(clients.map(ask, range(requests)))
            time.sleep(LINGER_SECONDS)
            return usages, call("GET", "/metrics")[1]
        finally:
            server.terminate()


(first, _), (second, page) = serve(6), serve(3)
print(json.dumps({"replies": first + second, "counts_cached": b"prompt_tokens_cached" in page}))
