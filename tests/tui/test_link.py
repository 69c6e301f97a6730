import re

from tests.support.kernels import write_kernels
from tests.support.terminal import Terminal

MOVE = re.compile(rb"\x1b\[(\d+);\d+H(?=\x1b\[[\d;]*m)")


def test_a_cursor_move_sends_its_rows_alone_and_ctrl_l_sends_everything(tmp_path):
    def rows_sent(keys, until):
        while terminal.read(0.3):
            pass
        terminal.received = b""
        terminal.send(keys)
        terminal.wait_for(until)
        return {int(row) for row in MOVE.findall(terminal.received)}

    with Terminal(write_kernels(tmp_path / "kernels.csv")) as terminal:
        terminal.wait_for("fix first")
        terminal.send("9\x1bv")
        terminal.wait_for("[Schema]")
        assert rows_sent("j", until="tasks.device: ") == {3, 5, 6, 18}
        assert rows_sent("\x0c", until="quit") == set(range(1, 25))
