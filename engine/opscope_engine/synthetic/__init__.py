"""Generated torch_npu training jobs, in the real file formats, for the demo, tests and benchmarks."""

from opscope_engine.synthetic.job import demo_path, write_job
from opscope_engine.synthetic.spec import JobSpec, SlowLink, SlowOperator, SlowRank

__all__ = ["JobSpec", "SlowLink", "SlowOperator", "SlowRank", "demo_path", "write_job"]
