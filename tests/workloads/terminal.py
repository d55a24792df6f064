"""Runs a job that counts its interrupts under the given wrapper, and types Ctrl-C once."""

import os
import pty
import sys

JOB = """
import os, signal, time
read, write = os.pipe2(os.O_NONBLOCK)
signal.signal(signal.SIGINT, lambda *_: None)
signal.set_wakeup_fd(write)
print("ready", flush=True)
time.sleep(1.5)
print("interrupts:", len(os.read(read, 9)))
"""

pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], [*sys.argv[1:], sys.executable, "-c", JOB])
with open(terminal, closefd=False) as screen:
    for line in screen:
        print(line)
        if "ready" in line:
            os.write(terminal, b"\x03")
        if "interrupts:" in line:
            break
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
