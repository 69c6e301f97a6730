"""Runs the real program on a pseudo-terminal. As a script, checks that a given `opscope` opens the demo."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

OPSCOPE = Path(sys.executable).with_name("opscope")
PATIENCE_S = 60

_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07]*\x07)")


def heed_signals():
    """For `preexec_fn`. Under `nohup`, or in the background, a child would inherit ignored signals."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def _take_terminal():
    heed_signals()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Terminal:
    def __init__(self, *args, size=(80, 24), env=None, program=OPSCOPE, cwd=None, stderr=None):
        self.master, self._slave = pty.openpty()
        self.resize(*size)
        self.modes_before = termios.tcgetattr(self._slave)
        self.received = b""
        self.process = subprocess.Popen(
            [program, *map(str, args)],
            stdin=self._slave,
            stdout=self._slave,
            stderr=stderr or self._slave,
            cwd=cwd,
            env={k: v for k, v in (os.environ | {"TERM": "xterm-256color"} | (env or {})).items() if v is not None},
            start_new_session=True,
            preexec_fn=_take_terminal,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()
        os.close(self._slave)

    def resize(self, columns, rows):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def hang_up(self):
        """What a dropped SSH connection does."""
        if self.master is not None:
            os.close(self.master)
            self.master = None

    @property
    def modes(self):
        return termios.tcgetattr(self._slave)

    @property
    def text(self):
        return _ESCAPES.sub("", self.received.decode(errors="replace"))

    def read(self, wait_s):
        """What arrives next, or nothing after `wait_s`."""
        if self.master is None:
            time.sleep(wait_s)
        elif select.select([self.master], [], [], wait_s)[0]:
            with suppress(OSError):
                chunk = os.read(self.master, 1 << 16)
                self.received += chunk
                return chunk
        return b""

    def send(self, keys):
        os.write(self.master, keys.encode())

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, self.text[-3000:]
            self.read(0.02)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.text)

    def wait_for_exit(self):
        self.wait_until(lambda: self.process.poll() is not None)
        while self.read(0.01):
            pass
        return self.process.returncode


if __name__ == "__main__":
    with Terminal("--demo", program=sys.argv[1]) as terminal:
        terminal.wait_for("exposed comm")
        terminal.send("q")
        assert terminal.wait_for_exit() == 0, terminal.text
    print("The installed wheel opens the demo.")
