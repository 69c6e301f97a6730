"""Reads one capture: its settings, the form that supplies its tasks, and what the other files add."""

from opscope_engine.readers.ascend.chips import recover_chips
from opscope_engine.readers.ascend.kernels import read_kernels
from opscope_engine.readers.ascend.settings import read_settings
from opscope_engine.readers.ascend.vocabulary import op_type_sql
from opscope_engine.readers.contract import Capture
from opscope_engine.readers.delimited import streaming
from opscope_engine.store.staging import Staging


def read_capture(capture: Capture, out: Staging) -> None:
    read_settings(capture, out)
    out.facts.form = "csv"
    if files := capture.having("kernels"):
        form = read_kernels(files, out)
        if form.tasks:
            streaming(
                form.streamed,
                lambda: out.add_tasks(
                    f"SELECT * REPLACE (coalesce(op_type, {op_type_sql('name')}) AS op_type) FROM ({form.tasks})"
                ),
            )
            recover_chips(out)
