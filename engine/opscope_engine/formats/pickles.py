"""A pickle as plain data, loaded in a process of its own that has limits on its memory and time.

Refusing classes and functions keeps a pickle from running code. It does not keep ten bytes from asking the loader for
gigabytes, for a hash that never ends, or for more stack than there is: the process does. It also leaves the app's
threads free, can be cancelled, and returns all of its memory.
"""

import gc
import marshal
import os
import pickle
import resource
import runpy
import signal
import subprocess
import sys
import zlib
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from opscope_engine.core.errors import ProfileError, first_line
from opscope_engine.core.jobs import current_job
from opscope_engine.domain.captures import Inaccessible, ProfileFile

MAX_BYTES = 2 << 30
MAX_DEPTH = 32
MAX_VALUES_PER_BYTE = 1000

_GZIP_RATIO = 40
_BASE_MEMORY_BYTES, _MEMORY_PER_BYTE = 256 << 20, 40
_BASE_CPU_S, _BYTES_PER_CPU_S = 2, 2 << 20
_WALKED_WIDTH = 10_000
_CONTAINERS = (dict, list, tuple, set, frozenset)


def flattened(file: ProfileFile, script: Path) -> Any:
    """What `flatten(data, size_bytes)` of `script` makes of the pickle, which `marshal` must be able to carry.

    The script can import the standard library and `core.errors`, and raises `ProfileError` with a cause alone.
    """
    if file.size_bytes > MAX_BYTES:
        raise ProfileError(f"{file.path}: it is over the limit of {MAX_BYTES >> 30} GiB. Record fewer entries.")
    size_bytes = min(file.size_bytes * (_GZIP_RATIO if file.gzipped else 1), MAX_BYTES)
    command = [sys.executable, "-P", "-m", __name__, str(file.path), str(size_bytes), str(script)]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=environment) as loader,
        current_job().interruptible(loader.kill),
    ):
        answer, failure = loader.communicate()
    current_job().check()
    if loader.returncode:
        causes = {
            -signal.SIGXCPU: "loading it took longer than the limit for a file of its size.",
            -signal.SIGSEGV: f"it is nested deeper than the limit of {MAX_DEPTH} levels.",
            -signal.SIGKILL: "the system stopped its loading, most likely for lack of memory.",
        }
        cause = causes.get(loader.returncode) or failure.decode(errors="replace").strip().rpartition("\n")[2]
        raise ProfileError(f"{file.path}: {cause}")
    return marshal.loads(answer)


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        named = f"{module}.{name}"[:80]
        raise ProfileError(f"it names {named!r}, and a pickle is only read if it is plain data. Nothing in it was run.")


def _check_shape(data: object, size_bytes: int) -> None:
    """Walks level by level, and counts a shared container once for each way to it. A wide level is cut short."""
    level, ways, values = {id(data): data}, Counter([id(data)]), 0
    for _ in range(MAX_DEPTH):
        below: dict[int, object] = {}
        ways_below = Counter[int]()
        for key, held in islice(level.items(), _WALKED_WIDTH):
            items = held.values() if isinstance(held, dict) else held if isinstance(held, _CONTAINERS) else ()
            values += ways[key] * len(items)
            for item in islice(items, _WALKED_WIDTH):
                if isinstance(item, _CONTAINERS):
                    below[id(item)] = item
                    ways_below[id(item)] += ways[key]
        if values > MAX_VALUES_PER_BYTE * size_bytes:
            raise ProfileError(f"shared references expand it past the limit of {MAX_VALUES_PER_BYTE:,} values a byte.")
        if not below:
            return
        level, ways = below, ways_below
    raise ProfileError(f"it is nested deeper than the limit of {MAX_DEPTH} levels.")


def _confine(size_bytes: int) -> None:
    limits = {
        resource.RLIMIT_AS: _BASE_MEMORY_BYTES + _MEMORY_PER_BYTE * size_bytes,
        resource.RLIMIT_CPU: _BASE_CPU_S + size_bytes // _BYTES_PER_CPU_S,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        # It fails where a lower limit is in force.
        with suppress(ValueError):
            resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))


def _load(path: Path, size_bytes: int, script: str) -> NoReturn:
    flatten = runpy.run_path(script)["flatten"]
    _confine(size_bytes)
    # Nothing here becomes garbage, and looking for some takes as long as the loading. So would freeing it all.
    gc.disable()
    try:
        with ProfileFile.at(path).open() as stream:
            unpickler = _PlainUnpickler(stream)
            data = unpickler.load()
            if stream.read(1) == pickle.PROTO:
                raise ProfileError("it holds several pickles, one after another. Save each to a file of its own.")
        _check_shape(data, size_bytes)
        sys.stdout.buffer.write(marshal.dumps(flatten(data, size_bytes)))
    except (ProfileError, Inaccessible) as error:
        sys.exit(str(error).removeprefix(f"{path}: "))
    except MemoryError:
        sys.exit("loading it needs more memory than the limit for a file of its size, or than is free.")
    except (pickle.UnpicklingError, EOFError, OSError, zlib.error) as error:
        sys.exit(f"the pickle is cut short or damaged ({first_line(error)}). Save it again.")
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        sys.exit(f"its data is not laid out as expected ({type(error).__name__}: {first_line(error)}).")
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    _load(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
