"""A small model server with some real one's metrics, and a script that starts and calls some.

metered.py serve --port 8000 --gpus 0,1
metered.py drive "start --port 8000 --gpus 0,1" "ask 8000 30" "scraped 8000" "stop 8000"
"""

import argparse
import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LIFE_SECONDS = 120
PAGES = {
    "vllm": 'vllm:generation_tokens_total{{model_name="tiny"}} {tokens}\n'
    'vllm:prompt_tokens_total{{model_name="tiny"}} {tokens}\n'
    'vllm:num_requests_running{{model_name="tiny"}} {running}\n'
    'vllm:num_requests_waiting{{model_name="tiny"}} 0\n',
    "llama": "llamacpp:tokens_predicted_total {tokens}\n"
    "llamacpp:prompt_tokens_total {tokens}\n"
    "llamacpp:requests_processing 0\n"
    "llamacpp:requests_deferred 0\n",
    "tgi": "tgi_request_generated_tokens_sum {tokens}\n",
    "other": "http_requests_total {tokens}\n",
}
FAULTS = ["endless", "huge", "slow", "redirect"]


def hold(gpu: int) -> None:
    cuda, context = ctypes.CDLL(os.environ["CUDA"]), ctypes.c_void_p()
    assert cuda.cuInit(0) == 0
    assert cuda.cuCtxCreate_v2(ctypes.byref(context), 0, gpu) == 0


def start_worker(gpu: int) -> None:
    """A child that holds the GPU until this process ends."""
    (held, has_held), (alive, is_alive) = os.pipe(), os.pipe()
    if os.fork() == 0:
        os.close(is_alive)
        hold(gpu)
        os.write(has_held, b"!")
        os.read(alive, 1)
        os._exit(0)
    os.close(has_held)
    assert os.read(held, 1)


def serve(words: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--page", choices=[*PAGES, *FAULTS], default="vllm")
    parser.add_argument("--gpus", default="", help="one for each worker")
    parser.add_argument("--own-gpu", type=int)
    parser.add_argument("--tokens", type=int, default=0, help="generated before the first scrape")
    parser.add_argument("--loading", type=int, default=0, help="scrapes to answer with 503")
    parser.add_argument("--running", type=int, default=0, help="what the gauge always says")
    parser.add_argument("--key", help="the bearer token to demand")
    parser.add_argument("--path", default="/metrics", help="where /metrics redirects to")
    options = parser.parse_args(words)
    signal.alarm(LIFE_SECONDS)
    for gpu in filter(None, options.gpus.split(",")):
        start_worker(int(gpu))
    if options.own_gpu is not None:
        hold(options.own_gpu)
    seen = {"scrapes": 0, "keys": 0, "strange": 0}
    connections: set[int] = set()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, format: str, *args: object) -> None:
            pass

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):
                super().handle()

        def begin(self, status: int, headers: dict[str, object]) -> None:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()

        def answer(self, text: str, status: int = 200) -> None:
            self.begin(status, {"Content-Length": len(text)})
            self.wfile.write(text.encode())

        def do_GET(self) -> None:
            seen["keys"] += "Authorization" in self.headers
            path, _, query = self.path.partition("?")
            if path == "/metrics" != options.path:
                self.begin(307, {"Location": options.path, "Content-Length": 0})
            elif path == options.path:
                seen["scrapes"] += 1
                connections.add(self.client_address[1])
                self.metrics()
            elif path == "/generate":
                time.sleep(int(query) / 100)
                options.tokens += int(query)
                self.answer(query)
            elif path == "/v1/models":
                self.answer(json.dumps({"data": [{"id": "/home/ann/small.gguf"}]}))
            elif path == "/seen":
                self.answer(json.dumps(seen | {"connections": len(connections)}))
            else:
                seen["strange"] += 1
                self.answer("", 404)

        def metrics(self) -> None:
            if options.key and self.headers["Authorization"] != f"Bearer {options.key}":
                self.answer("", 401)
            elif seen["scrapes"] <= options.loading:
                self.answer("", 503)
            elif options.page == "tgi" and not options.tokens:
                self.answer("")
            elif options.page in PAGES:
                self.answer(PAGES[options.page].format(**vars(options)))
            elif options.page == "redirect":
                self.begin(307, {"Location": "/moved", "Content-Length": 0})
            else:
                length = {"Content-Length": 1 << 40} if options.page == "huge" else {}
                self.begin(200, {"Connection": "close", **length})
                while True:
                    self.wfile.write(b"#\n" * (1 << 16 if options.page == "endless" else 1))
                    time.sleep(0.001 if options.page == "endless" else 0.1)

    server = ThreadingHTTPServer((options.host, options.port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


def get(server: str, path: str) -> str:
    address = server if ":" in server else f"127.0.0.1:{server}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}{path}", timeout=LIFE_SECONDS) as answer:
        return str(answer.read().decode())


def drive(steps: list[str]) -> None:
    signal.alarm(LIFE_SECONDS)
    servers: dict[str, subprocess.Popen[str]] = {}
    for verb, *words in map(str.split, steps):
        if verb == "start":
            line, pipe = [sys.executable, __file__, "serve", *words], subprocess.PIPE
            server = subprocess.Popen(line, stdin=pipe, stdout=pipe, text=True)
            assert server.stdout
            servers[server.stdout.readline().strip()] = server
        elif verb == "stop":
            servers.pop(words[0]).communicate()
        elif verb == "ask":
            get(words[0], f"/generate?{words[1]}")
        elif verb == "scraped":
            goal = json.loads(get(words[0], "/seen"))["scrapes"] + 3
            while json.loads(get(words[0], "/seen"))["scrapes"] < goal:
                time.sleep(0.05)
        elif verb == "rest":
            time.sleep(float(words[0]))
        else:
            sys.exit(f"no such step: {verb}")
    for server in servers.values():
        server.communicate()


if __name__ == "__main__":
    {"serve": serve, "drive": drive}[sys.argv[1]](sys.argv[2:])
