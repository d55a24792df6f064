"""Sends marks in the way that its first argument names."""

import gzip
import http.client
import json
import os
import signal
import socket
import sys
import time
import urllib.parse

from common import Gpu


def helper():
    import whyidle

    with whyidle.mark("loading"):
        time.sleep(0.3)
        gpu = Gpu()
    whyidle.request()
    gpu.step(0.2)
    whyidle.first_token()
    whyidle.state("killed")
    time.sleep(0.3)
    os.kill(os.getpid(), signal.SIGKILL)


def serve():
    """Takes its GPU, and later exits, when it is told to."""
    import whyidle

    with whyidle.mark("imports"):
        time.sleep(0.3)
    whyidle.state("serving")
    print("ready", flush=True)
    input()
    Gpu().step()
    input()
    whyidle.moment("last")


def sdk():
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("generate", attributes={"prompt": "hunter2"}) as span:
        with tracer.start_as_current_span("GET /users/42?key=hunter2"):
            time.sleep(0.1)
        span.add_event("sdk_token")
        time.sleep(0.2)


def post(body, method="POST", path="/v1/traces", **given):
    address = urllib.parse.urlsplit(os.environ["WHYIDLE_OTLP_ENDPOINT"]).netloc
    headers = {"type": "application/json"} | given
    connection = http.client.HTTPConnection(address, timeout=60)
    connection.request(method, path, body, {f"content-{k}": v for k, v in headers.items()})
    answer = connection.getresponse()
    return answer.status, answer.read()


def spans(*names_and_ages):
    now = time.time_ns()
    times = [(name, now - age * 10**9) for name, age in names_and_ages]
    found = [
        {"name": name, "startTimeUnixNano": str(end - 10**7), "endTimeUnixNano": end}
        for name, end in times
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": found}]}]}).encode()


def by_hand():
    status, body = post(gzip.compress(spans(("json", 0), ("future", -99))), encoding="gzip")
    assert (status, json.loads(body)["partialSuccess"]["rejectedSpans"]) == (200, "1"), body
    answers = [
        post(b"{"),
        post(b"\x0a\x7f", type="application/x-protobuf"),
        post(b"{}", encoding="gzip"),
        post(b"{}", path="/v1/metrics"),
        post(None, method="GET"),
        post(b" " * (5 << 20)),
        post(gzip.compress(bytes(64 << 20), 1), encoding="gzip"),
        post(b"{}", type="text/plain"),
        post(b"{}", encoding="br"),
    ]
    assert [status for status, _ in answers] == [400, 400, 400, 404, 405, 413, 413, 415, 415]


def one_span():
    print(post(spans((sys.argv[2], 0)))[0], flush=True)


def flood():
    """Also ends ids that are another sender's, and gives times that cannot be."""
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(os.environ["WHYIDLE_MARKS_SOCKET"].replace("@", "\0"))
        agent.sendall(b"whyidle 1 test\nend 1 0\nend 2 0\nnonsense\nmoment 5 untimely\n")
        agent.sendall(b"moment 0 flood\n" * 20_000 + b"moment 0 " + b"x" * 600 + b"\n")
        while agent.recv(999):
            pass


globals()[sys.argv[1]]()
