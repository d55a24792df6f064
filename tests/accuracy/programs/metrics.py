"""What a model server says of itself, in vLLM's names, and the HTTP around it."""

import sys
import threading

OPTIONS = sys.argv[1:]
UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"


def reply(body):
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    return head + b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)


class Metrics:
    """With `as-running`, a held request is not waiting. With `stuck`, the gauges start high."""

    def __init__(self):
        self.lock = threading.Lock()
        self.held = self.started = self.finished = 0

    def count(self, held=0, started=0, finished=0):
        with self.lock:
            self.held += held - started
            self.started += started - finished
            self.finished += finished

    def page(self):
        running, waiting = self.started, self.held
        if "as-running" in OPTIONS:
            running, waiting = running + waiting, 0
        if "stuck" in OPTIONS:
            running, waiting = running + 106, waiting + 7
        values = {
            "num_requests_running": running,
            "num_requests_waiting": waiting,
            "prompt_tokens_total": 20 * self.finished,
            "generation_tokens_total": 5 * self.finished,
            "request_success_total": self.finished,
        }
        lines = (f'vllm:{name}{{model_name="m"}} {value}\n' for name, value in values.items())
        return reply("".join(lines).encode())
