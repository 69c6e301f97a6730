"""`launch.py RESULT COMMAND...` runs a command, and writes its exit status, seconds, CPU seconds and peak KiB.

On Linux a child's peak memory starts at its parent's, so the parent has to be as small as this.
"""

import os
import sys
import time

result, *command = sys.argv[1:]
started_s = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
figures = status, time.perf_counter() - started_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss
with open(result, "w") as file:  # noqa: PTH123
    print(*figures, file=file)
