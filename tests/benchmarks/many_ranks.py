"""Times `index` and a warm `report` on synthetic jobs. Give the numbers of ranks as arguments."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from opscope_engine.synthetic import JobSpec, SlowRank, write_job


def measure(cache: Path, *arguments: object) -> str:
    command = [sys.executable, "-c", "from opscope_tui.cli import main; main()", *map(str, arguments)]
    started_s = time.monotonic()
    process = subprocess.Popen(command, env=os.environ | {"OPSCOPE_CACHE_DIR": str(cache)}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    cpu_s = usage.ru_utime + usage.ru_stime
    return f"{time.monotonic() - started_s:.1f} s ({cpu_s:.1f} s of CPU), {usage.ru_maxrss >> 10} MiB"


def main() -> None:
    for ranks in map(int, sys.argv[1:] or ["128"]):
        with tempfile.TemporaryDirectory() as folder:
            spec = JobSpec(ranks, steps=2, layers=1, slow_rank=SlowRank(1), files=("kernels", "communication"))
            job, cache = write_job(Path(folder) / "job", spec), Path(folder) / "cache"
            print(f"{ranks:,} ranks\n  index: {measure(cache, 'index', job)}")
            print(f"  warm report: {measure(cache, 'report', job)}")
            print(f"  cache: {sum(file.stat().st_size for file in cache.glob('*/*')) / ranks / 1024:.0f} KiB a rank")


if __name__ == "__main__":
    main()
