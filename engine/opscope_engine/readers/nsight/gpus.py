"""The GPUs of an export, and the metrics that were sampled on them."""

from collections.abc import Iterable
from typing import NamedTuple

from opscope_engine.core.sql import literal
from opscope_engine.domain.summary import Chip
from opscope_engine.formats.sqlite import Tables
from opscope_engine.readers.nsight.ids import ID_MASK, METRICS
from opscope_engine.store.staging import Staging

_METRIC = {"source": "BIGINT typeId", "metric": "BIGINT metricId"}
_GPU_OF_SOURCE = "source & 255"


class _Gpu(NamedTuple):
    id: int
    cuda_device: int | None
    chip: Chip


class Gpus:
    """Tasks name a device by its CUDA number, which is a process's own. These tables go by the machine's number."""

    def __init__(self, tables: Tables, staging: Staging) -> None:
        # Until 2021 the details were in a table of their own.
        described = "TARGET_INFO_CUDA_GPU" if "TARGET_INFO_CUDA_GPU" in tables.names else "TARGET_INFO_GPU"
        gpus = tables.copy(
            described,
            id="INTEGER id deviceId",
            cuda_device="INTEGER cuDevice",
            name="VARCHAR",
            cores="INTEGER smCount numMultiprocessors",
            hertz="BIGINT clockRate coreClockRate",
            memory_bytes="BIGINT totalMemory globalMemorySize",
        )
        # Windows lists its other adapters too.
        self._gpus = [
            _Gpu(number, cuda_device, Chip(name, cores, mhz=mhz, memory_bytes=memory_bytes))
            for number, cuda_device, name, cores, mhz, memory_bytes in staging.rows(f"""
                SELECT id, cuda_device, nullif(name, ''), nullif(cores, 0), nullif(hertz, 0) / 1e6,
                    nullif(memory_bytes, 0)
                FROM {gpus} WHERE id IS NOT NULL QUALIFY cores > 0 OR bool_or(cores > 0) OVER () IS NOT TRUE""")
        ]
        visible = tables.copy("TARGET_INFO_CUDA_DEVICE", pid="BIGINT", device="INTEGER cudaId", gpu="INTEGER gpuId")
        self._visible = {(pid, device): gpu for pid, device, gpu in staging.rows(f"FROM {visible}")}
        names = tables.copy("TARGET_INFO_GPU_METRICS", **_METRIC, name="VARCHAR metricName")
        values = tables.copy(METRICS, **_METRIC, time_ns="BIGINT timestamp", value="DOUBLE")
        self._samples = f"{values} JOIN (SELECT DISTINCT * FROM {names}) USING (source, metric)"

    def chips(self, process: int | None, devices: Iterable[int | None]) -> dict[int | None, Chip]:
        by_id = {gpu.id: gpu.chip for gpu in self._gpus}
        return {
            device: by_id[gpu] for device in devices if (gpu := self._id(process, device)) in by_id and gpu is not None
        }

    def samples_sql(self, process: int | None, devices: Iterable[int | None]) -> str:
        """A sample describes a whole GPU, so each process on it gets the same."""
        pairs = ", ".join(f"({literal(device)}, {literal(self._id(process, device))})" for device in devices)
        return f"""
            SELECT device, name, time_ns, value
            FROM {self._samples} JOIN (VALUES {pairs}) devices(device, gpu) ON gpu = ({_GPU_OF_SOURCE})"""

    def _id(self, process: int | None, device: int | None) -> int | None:
        by_number = next((gpu.id for gpu in self._gpus if gpu.cuda_device == device), device)
        found: int | None = self._visible.get((process and process & ID_MASK, device), by_number)
        return found
