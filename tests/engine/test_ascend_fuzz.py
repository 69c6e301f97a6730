"""A mutated or cut file gives a result or a message. OPSCOPE_FUZZ_ROUNDS makes the run longer."""

import os
import random
import re

import pytest

from opscope_engine.errors import ProfileError
from tests.support.ascend import (
    communication,
    kernel_rows,
    matrix,
    opened,
    trace_text,
    write,
    write_database,
    write_rank,
)

ROUNDS = int(os.environ.get("OPSCOPE_FUZZ_ROUNDS", 4))
ODD_VALUES = [
    b"",
    b"-1",
    b"1e400",
    b"9" * 19,
    b"4" * 16,
    b"NaN",
    b"null",
    b"[]",
    b'"x"',
    b'"',
    b"\xff",
    b"\0",
    b"\n",
    b"'",
]
FILES = {
    "kernel_details.csv": lambda path: write(path, kernel_rows()),
    "trace_view.json": lambda path: write(path, trace_text()),
    "ascend_pytorch_profiler_2.db": write_database,
    "communication.json": lambda path: write(path, communication()),
    "communication_matrix.json": lambda path: write(path, matrix()),
    "../profiler_metadata.json": lambda path: path,
}


def mutated(content, chance):
    if chance.random() < 0.2:
        return content[: chance.randrange(len(content))]
    for _ in range(chance.randint(1, 4)):
        word = chance.choice(list(re.finditer(rb"[\w.]+|[^\0]", content)))
        odd = chance.choice(ODD_VALUES)
        if content.startswith(b"SQLite"):
            odd = chance.randbytes(len(word[0]))
        content = content[: word.start()] + odd + content[word.end() :]
    return content


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_never_crashes(name, seed, tmp_path):
    exports = write_rank(tmp_path)
    beside_tasks = name.startswith(("communication", ".."))
    if beside_tasks:
        write(exports / "kernel_details.csv", kernel_rows())
    path = FILES[name](exports / name)
    path.write_bytes(mutated(path.read_bytes(), random.Random(seed)))
    try:
        [device, *_] = opened(tmp_path).devices
    except ProfileError as error:
        assert not beside_tasks, "a side file must not stop the tasks from opening"
        assert str(tmp_path) in str(error)
    else:
        assert device.time is None or 0 <= device.time.compute_ns <= device.time.window_ns
