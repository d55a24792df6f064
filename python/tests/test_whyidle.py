"""The helper against stand-ins for an agent that listens, hangs, restarts or is not there."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from typing import Any, AsyncGenerator, Generator
from unittest import mock

import whyidle


class Agent:
    def __init__(self, path: str) -> None:
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.settimeout(30)
        self.listener.bind(path)
        self.listener.listen()

    def hear(self, last: str | None = None) -> list[str]:
        """One connection's lines, up to the moment `last` or its end, as "begin NAME" and so on."""
        connection, _ = self.listener.accept()
        connection.settimeout(30)
        names, heard = {}, []
        with connection, connection.makefile("rb") as lines:
            assert next(lines) == b"whyidle 1 python\n"
            for line in lines:
                verb, *words = line.decode().rstrip("\n").split(" ")
                if verb == "begin":
                    assert words[0] not in names, "begun twice"
                    names[words[0]] = " ".join(words[2:])
                what = {"moment": " ".join(words[1:]), "lost": words[0]}.get(verb)
                if what == last is not None:
                    break
                heard.append(f"{verb} {what or names[words[0]]}")
        return heard


class Marks(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = os.environ["WHYIDLE_MARKS_SOCKET"] = os.path.join(folder.name, "s")
        whyidle._start_afresh()

    def agent(self) -> Agent:
        agent = Agent(self.path)
        self.addCleanup(agent.listener.close)
        return agent

    def heard(self, agent: Agent) -> list[str]:
        whyidle.moment("over")
        return agent.hear("over")

    def test_states_nest_and_let_exceptions_through(self) -> None:
        agent = self.agent()

        @whyidle.mark
        def fail(error: BaseException) -> None:
            """Its own words."""
            whyidle.first_token()
            raise error

        whyidle.state("one")
        with self.assertRaises(KeyboardInterrupt), whyidle.mark("outer"):
            fail(KeyboardInterrupt())
        whyidle.state("two")
        whyidle.state(None)
        self.assertEqual(fail.__doc__, "Its own words.")
        inner = ["begin fail", "moment first_token", "end fail"]
        expected = ["begin one", "begin outer", *inner, "end outer", "end one"]
        self.assertEqual(self.heard(agent), [*expected, "begin two", "end two"])

    def test_a_generator_is_marked_only_while_it_runs(self) -> None:
        agent = self.agent()

        @whyidle.mark("g")
        def echo() -> Generator[int, int, str]:
            with contextlib.suppress(ValueError):
                yield (yield 1)
            return "done"

        items = echo()
        self.assertEqual(next(items), 1)
        whyidle.request()
        self.assertEqual(items.send(7), 7)
        with self.assertRaisesRegex(StopIteration, "done"):
            items.throw(ValueError())
        step = ["begin g", "end g"]
        self.assertEqual(self.heard(agent), [*step, "moment request", *step, *step])

    def test_coroutines_stay_coroutines_and_can_be_cancelled(self) -> None:
        agent, closed = self.agent(), []

        @whyidle.mark("tokens")
        async def tokens() -> AsyncGenerator[int, None]:
            try:
                yield 1
            finally:
                closed.append(True)

        @whyidle.mark("wait")
        async def wait() -> None:
            await asyncio.sleep(60)

        async def main() -> None:
            task = asyncio.ensure_future(wait())
            await asyncio.sleep(0)
            async with whyidle.mark("block"):
                stream = tokens()
                self.assertEqual(await stream.__anext__(), 1)
                await stream.aclose()
            task.cancel()
            with self.assertRaises(asyncio.CancelledError):
                await task

        asyncio.run(main())
        self.assertTrue(inspect.iscoroutinefunction(wait) and closed)
        inner = ["begin block", "begin tokens", "end tokens", "end block"]
        self.assertEqual(self.heard(agent), ["begin wait", *inner, "end wait"])

    def test_odd_names_stay_one_line(self) -> None:
        class Unprintable:
            def __str__(self) -> str:
                raise ValueError

        agent = self.agent()
        names: list[Any] = ["a\nend 1 0", "", None, "\ud800", "€" * 999, b"raw", Unprintable()]
        for name in names:
            whyidle.moment(name)
        kept = ["a end 1 0", "unnamed", "None", "?", "€" * 42, "raw", "unnamed"]
        self.assertEqual(self.heard(agent), [f"moment {name}" for name in kept])

    def test_a_hung_agent_later_gets_an_end_for_every_beginning_and_a_count(self) -> None:
        agent, shared = self.agent(), whyidle.mark("step")

        def work() -> None:
            for _ in range(5000):
                with shared:
                    pass

        whyidle.request()
        threads = [threading.Thread(target=work) for _ in range(4)]
        with whyidle.mark("whole"):
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        # No call follows that could send the queue, and this line is past its limit.
        whyidle._channel.queue.append((0, b"", b"moment 0 over\n"))
        heard = agent.hear("over")
        lost = sum(int(line[5:]) for line in heard if line.startswith("lost"))
        self.assertEqual(heard.count("begin step"), heard.count("end step"))
        self.assertIn("end whole", heard)
        self.assertGreater(lost, 5000)
        # The count is not exact between threads.
        self.assertAlmostEqual(heard.count("begin step") + lost, 20_000, delta=1000)

    def test_an_agent_that_starts_late_or_again_learns_of_open_states(self) -> None:
        previous = signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        self.addCleanup(signal.signal, signal.SIGPIPE, previous)
        with whyidle.mark("missed"):
            whyidle.state("loading")
        agent = self.agent()

        def after(seconds: int) -> Any:
            return mock.patch("time.monotonic", return_value=time.monotonic() + seconds)

        # Each hearing ends with the agent hanging up.
        for seconds in (2, 4):
            with after(seconds):
                whyidle.request()
                self.assertEqual(self.heard(agent), ["begin loading", "moment request"])
        with after(6):
            whyidle.state(None)
            self.assertEqual(self.heard(agent), ["begin loading", "end loading"])

    def test_a_forked_child_has_its_own_connection_and_states(self) -> None:
        agent = self.agent()
        with whyidle.mark("parent"):
            child = os.fork()
        if not child:
            whyidle.request()
            os._exit(0)
        os.waitpid(child, 0)
        self.assertEqual(self.heard(agent), ["begin parent", "end parent"])
        self.assertEqual(agent.hear(), ["moment request"])

    def test_a_program_that_exits_at_once_is_heard_and_says_nothing(self) -> None:
        agent = self.agent()
        program = "import whyidle; whyidle.state('last')"
        done = subprocess.run([sys.executable, "-B", "-Xdev", "-c", program], capture_output=True)
        self.assertEqual((done.returncode, done.stderr), (0, b""))
        self.assertEqual(agent.hear(), ["begin last"])

    def test_without_an_agent_nothing_is_raised_or_kept(self) -> None:
        for trouble in (
            mock.patch.dict(os.environ, WHYIDLE_MARKS_SOCKET=self.path),
            mock.patch.dict(os.environ, WHYIDLE_MARKS_SOCKET=self.path * 99),
            mock.patch("socket.socket", side_effect=RuntimeError),
            mock.patch("sys.platform", "win32"),
        ):
            whyidle._start_afresh()
            with trouble:
                self.assertEqual([whyidle.mark("x")(abs)(-2) for _ in range(3)], [2, 2, 2])
            channel = whyidle._channel
            self.assertFalse(channel.queue or channel.open or channel.socket)


if __name__ == "__main__":
    unittest.main()
