"""Names a program's states and moments, so that whyidle can group idle GPU time by them.

    with whyidle.mark("loading"): ...     # also `async with`, and as a decorator
    whyidle.state("batching")             # until the next state
    whyidle.request(); whyidle.first_token(); whyidle.moment("checkpoint")

No call waits for the agent or raises, whether one runs or not. This file needs only the standard
library, and can be copied into a project as `whyidle.py`.
"""

from __future__ import annotations

import _thread
import atexit
import functools
import itertools
import os
import select
import socket
import sys
import time
from collections import deque
from contextlib import suppress
from typing import Any, Callable, TypeVar, cast, overload

__all__ = ["Mark", "first_token", "mark", "moment", "request", "state"]
__version__ = "0.1.0"

_Function = TypeVar("_Function", bound=Callable[..., Any])

_DEFAULT_SOCKET = "/run/whyidle/marks.sock"
_MAX_NAME_BYTES = 128
_MAX_OPEN = 1024
_MAX_QUEUED = 4096
_CONNECT_EVERY_SECONDS = 1.0
_RETRY_EVERY_SECONDS = 0.05
_GREETING_PATIENCE_MS = 50
_NO_CONTROLS = bytes(max(byte, 32) for byte in range(256))
# Without it, a program that has restored SIGPIPE would die with the agent.
_SEND_FLAGS: int = getattr(socket, "MSG_NOSIGNAL", 0)


class _Channel:
    """One process's connection to the agent.

    Callers append to a queue, and whoever finds the lock free sends it. So nobody waits, not even
    a signal handler that has interrupted a send.
    """

    def __init__(self) -> None:
        self.socket: socket.socket | None = None
        self.lock = _thread.allocate_lock()
        self.connect_at = 0.0
        # A state's id, the line that begins it, and any other line: its end, or a moment.
        self.queue: deque[tuple[int, bytes, bytes]] = deque()
        self.unsent = b""
        # The line that began each open state, for an agent that starts later.
        self.open: dict[int, bytes] = {}
        # The states that the agent on this connection has been told of.
        self.told: set[int] = set()
        self.states: list[int] = []
        self.lost = 0
        self.is_retrying = False

    def begin(self, name: bytes) -> int:
        if len(self.open) >= _MAX_OPEN:
            self.lost += 1
            return 0
        if not self.has_room():
            return 0
        number = next(_numbers)
        self.open[number] = line = b"begin %d %d %b\n" % (number, time.time_ns(), name)
        self.offer(number, line, b"")
        return number

    def end(self, number: int) -> None:
        # It is queued even past the limit: without its end, a state would last until the exit.
        if begin := self.open.pop(number, None):
            self.offer(number, begin, b"end %d %d\n" % (number, time.time_ns()))

    def moment(self, name: bytes) -> None:
        if self.has_room():
            self.offer(0, b"", b"moment %d %b\n" % (time.time_ns(), name))

    def has_room(self) -> bool:
        """Counts the mark as lost if there is none."""
        if len(self.queue) < _MAX_QUEUED:
            return True
        self.lost += 1
        if not self.is_retrying:
            self.pump()
        return False

    def offer(self, number: int, begin: bytes, other: bytes) -> None:
        if self.socket or time.monotonic() >= self.connect_at:
            self.queue.append((number, begin, other))
            self.pump()

    def pump(self) -> None:
        # Another thread may have queued a line just before the lock was let go.
        while (self.queue or self.unsent) and self.lock.acquire(False):
            try:
                self.send()
            except BlockingIOError:
                self.retry_later()
                return
            except OSError as error:
                # The program's own signal handler has raised it, as a time-out does.
                if error.errno is None and not isinstance(error, ConnectionError):
                    raise
                self.close()
            finally:
                self.lock.release()

    def send(self) -> None:
        connection = self.socket or self.connect()
        while self.unsent or self.queue:
            entries = []
            if not self.unsent:
                entries = [self.queue.popleft() for _ in range(len(self.queue))]
                self.unsent = b"".join([self.news(*entry) for entry in entries])
                if self.lost:
                    self.unsent, self.lost = b"lost %d\n" % self.lost + self.unsent, 0
            try:
                self.unsent = self.unsent[connection.send(self.unsent, _SEND_FLAGS) :]
            except ConnectionError:
                # Only a send shows that the agent has gone. Another may be there by now.
                self.queue.extendleft(reversed(entries))
                raise

    def news(self, number: int, begin: bytes, other: bytes) -> bytes:
        """A state's beginning goes once to each agent, at the latest with its end."""
        lines = other if number in self.told else begin + other
        if other:
            self.told.discard(number)
        else:
            self.told.add(number)
        return lines

    def connect(self) -> socket.socket:
        self.connect_at = time.monotonic() + _CONNECT_EVERY_SECONDS
        address = os.environ.get("WHYIDLE_MARKS_SOCKET") or _DEFAULT_SOCKET
        if sys.platform != "linux" or address.lower() == "off":
            raise ConnectionError
        try:
            self.socket = connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
            connection.setblocking(False)
            connection.connect("\0" + address[1:] if address[0] == "@" else address)
        # Test runners and sandboxes forbid sockets, each with an error of its own.
        except Exception:
            raise ConnectionError from None
        states = self.open.copy()
        self.told = set(states)
        self.unsent = b"whyidle 1 python\n" + b"".join(states.values())
        return connection

    def close(self) -> None:
        """After an agent's restart, what is queued goes to the new one."""
        connection, self.socket, self.unsent = self.socket, None, b""
        if time.monotonic() < self.connect_at:
            self.queue.clear()
        if connection:
            with suppress(Exception):
                connection.close()

    def retry_later(self) -> None:
        """The socket is full. The program may never call again, and an end may be waiting."""
        if not self.is_retrying:
            self.is_retrying = True
            # Unlike `Thread.start`, this takes no lock and waits for nothing.
            try:
                _thread.start_new_thread(self.retry, ())
            except RuntimeError:
                self.is_retrying = False

    def retry(self) -> None:
        while self.queue or self.unsent:
            time.sleep(_RETRY_EVERY_SECONDS)
            self.pump()
        self.is_retrying = False
        self.pump()

    def leave(self) -> None:
        """At exit. The agent can identify only a process that is still there."""
        if connection := self.socket:
            with suppress(Exception):
                # The kernel gives twice the usual buffer, which is room for the queue.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
                self.pump()
                greeting = select.poll()
                greeting.register(connection, select.POLLIN)
                greeting.poll(_GREETING_PATIENCE_MS)


_numbers = itertools.count(1)
_channel = _Channel()


def _start_afresh() -> None:
    """A forked child marks itself, and must neither end its parent's states nor keep them open."""
    global _channel
    parents, _channel = _channel, _Channel()
    parents.close()


atexit.register(lambda: _channel.leave())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def _encode(name: object) -> bytes:
    try:
        text = name if isinstance(name, bytes) else str(name).encode("utf-8", "replace")
    except Exception:
        text = b""
    if len(text) > _MAX_NAME_BYTES:
        text = text[:_MAX_NAME_BYTES].decode("utf-8", "ignore").encode()
    return text.translate(_NO_CONTROLS).strip() or b"unnamed"


class Mark:
    """A state that holds inside a `with` block, or while a decorated function runs.

    One can be used many times at once, by threads or tasks.
    """

    __slots__ = ("_name", "_entered")

    def __init__(self, name: str) -> None:
        self._name = _encode(name)
        self._entered: list[int] = []

    def __enter__(self) -> Mark:
        self._entered.append(_channel.begin(self._name))
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            number = self._entered.pop()
        except IndexError:
            return
        _channel.end(number)

    async def __aenter__(self) -> Mark:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()

    def __call__(self, function: _Function) -> _Function:
        """A generator is in the state while it runs, and not while its caller has the item."""
        import inspect  # It takes longer to load than all the rest.

        if isinstance(function, (staticmethod, classmethod)):
            return cast(_Function, type(function)(self(function.__func__)))
        wrap = _wrap_function
        if inspect.iscoroutinefunction(function):
            wrap = _wrap_coroutine
        elif inspect.isgeneratorfunction(function):
            wrap = _wrap_generator
        elif inspect.isasyncgenfunction(function):
            wrap = _wrap_async_generator
        name = self._name.decode("utf-8", "replace")
        return cast(_Function, functools.wraps(function)(wrap(name, function)))


def _wrap_function(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def marked(*args: Any, **kwargs: Any) -> Any:
        with Mark(name):
            return function(*args, **kwargs)

    return marked


def _wrap_coroutine(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    async def marked(*args: Any, **kwargs: Any) -> Any:
        with Mark(name):
            return await function(*args, **kwargs)

    return marked


def _wrap_generator(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def marked(*args: Any, **kwargs: Any) -> Any:
        running, inner = Mark(name), function(*args, **kwargs)
        resume, given = inner.send, None
        while True:
            try:
                with running:
                    item = resume(given)
            except StopIteration as stop:
                return stop.value
            try:
                resume, given = inner.send, (yield item)
            except GeneratorExit:
                inner.close()
                raise
            except BaseException as error:
                resume, given = inner.throw, error

    return marked


def _wrap_async_generator(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    async def marked(*args: Any, **kwargs: Any) -> Any:
        running, inner = Mark(name), function(*args, **kwargs)
        resume, given = inner.asend, None
        while True:
            try:
                with running:
                    item = await resume(given)
            except StopAsyncIteration:
                return
            try:
                resume, given = inner.asend, (yield item)
            except GeneratorExit:
                await inner.aclose()
                raise
            except BaseException as error:
                resume, given = inner.athrow, error

    return marked


@overload
def mark(name: str) -> Mark: ...
@overload
def mark(name: _Function) -> _Function: ...
def mark(name: Any) -> Any:
    """The state `name`, as a context manager or a decorator. Bare, it takes the function's name."""
    if callable(name):
        return Mark(getattr(name, "__name__", "unnamed"))(name)
    return Mark(name)


def state(name: str | None) -> None:
    """Sets this process's state until the next call. `None` ends it."""
    channel = _channel
    with suppress(IndexError):
        channel.end(channel.states.pop())
    if name is not None:
        channel.states.append(channel.begin(_encode(name)))
    # Of threads that call at once, the last wins.
    with suppress(IndexError):
        while len(channel.states) > 1:
            channel.end(channel.states.pop(0))


def moment(name: str) -> None:
    """Marks this moment."""
    _channel.moment(_encode(name))


def request() -> None:
    """Marks the arrival of a request."""
    moment("request")


def first_token() -> None:
    """Marks the first token of an answer."""
    moment("first_token")
