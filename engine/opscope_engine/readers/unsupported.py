"""Profilers' files that opscope knows and does not read, each with the way to a file that it does."""

import codecs
import os
import re
import shlex
import zlib
from contextlib import suppress
from typing import NamedTuple

from opscope_engine.domain.captures import ProfileFile

EXPORT_SUFFIXES = (".sqlite", ".sqlite.gz")
REPORT_SUFFIXES = (".nsys-rep", ".qdrep")
_LOOK_BYTES = 1 << 16


class Unsupported(NamedTuple):
    what: str
    way_out: str
    """`{path}` stands for the file, and `{stem}` for it without its suffix."""
    signature: str
    """A pattern that the start of the content holds."""
    suffixes: tuple[str, ...] = ()
    """For a binary file whose signature can be absent."""


ACL_GRAPH_DUMP = Unsupported(
    "a dump of an ACL graph, which lists the graph's tasks with made-up times",
    "To time them, replay the graph under torch_npu.profiler or msprof, and give the folder that it writes.",
    r'"pid"\s*:\s*"\d+ aclGraph"',
)

FORMATS = (
    ACL_GRAPH_DUMP,
    Unsupported(
        "an Nsight Systems report",
        "Run `nsys export --type sqlite --force-overwrite true -o {stem}.sqlite {path}`, and give the file it writes.",
        r"\ANVIDIA Tegra Profiler Report",
        REPORT_SUFFIXES,
    ),
    Unsupported(
        "an Nsight Compute report, of kernels that were measured alone",
        "Open it in `ncu-ui`. For the program's timeline, capture with `nsys profile` or torch.profiler.",
        r'\ANVR\x00|(?m:^)"ID","Process ID","Process Name","Host Name"',
        (".ncu-rep", ".nsight-cuprof-report"),
    ),
    Unsupported(
        "an XPlane profile from JAX, TensorFlow or PyTorch/XLA",
        "JAX writes a .trace.json.gz beside it: give that. Otherwise save as JSON the first item that XProf's "
        '`xprof.convert.raw_to_tool_data.xspace_to_tool_data([path], "trace_viewer", {{}})` returns.',
        r"(?s)\A\n.{2,16}/(?:host|device):",
        (".xplane.pb",),
    ),
    Unsupported(
        "a Perfetto protobuf trace",
        "Convert it with Perfetto's `traceconv json {path} {stem}.json`, and give the file it writes.",
        r"(?s)\A\n(?=.{0,16}[\x00-\x08]).*[Pp]erfetto",
        (".pftrace", ".perfetto-trace", ".perfetto_trace"),
    ),
    Unsupported(
        "output of AMD's rocprof",
        "Capture with torch.profiler, whose trace has the kernels of AMD GPUs too.",
        r'(?s)\ASQLite format 3.*rocpd_|\A\{\s*"rocprofiler-sdk-tool"'
        r'|\A[^\n]*(?:Kernel_Name"?,"?(?:Correlation_Id|Workgroup_Size|Start_Timestamp)|KernelName"?,"?gpu-id'
        r'|"Domain","Function","Process_Id"|"Name","Calls","TotalDurationNs")',
    ),
    Unsupported(
        "a memory snapshot that was saved as JSON",
        "Save it with `torch.cuda.memory._dump_snapshot(path)`, or pickle what `json.load` gives, and give that file.",
        r'\A\s*\{\s*"segments"\s*:\s*\[\s*\{\s*"(?:device|address)"',
    ),
    Unsupported(
        "a memory dump from msMemScope",
        "Capture with torch_npu.profiler and `profile_memory=True`, or save a snapshot with "
        "`torch_npu.npu.memory._record_memory_history()` and then `_dump_snapshot(path)`.",
        r"(?s)\AID,Event,Event Type,Name,Timestamp|\ASQLite format 3.*(?:memscope|leaks)_dump",
    ),
)


def why_unsupported(file: ProfileFile) -> str | None:
    """A message that names the file, what it is and what to do, if it is in one of the formats."""
    path, head = file.path, file.head(_LOOK_BYTES)
    for known in FORMATS:
        if re.search(known.signature, head) or path.name.lower().removesuffix(".gz").endswith(known.suffixes):
            way_out = known.way_out.format(path=shlex.quote(str(path)), stem=shlex.quote(str(path.with_suffix(""))))
            return f"{path}: this is {known.what}. opscope does not read it. {way_out}{_older_export(file)}"
    return None


def why_utf16(file: ProfileFile) -> str | None:
    """As Excel's "Unicode Text" and PowerShell's `>` write it."""
    with suppress(OSError, EOFError, zlib.error), file.open() as content:
        if content.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return "it is UTF-16, not UTF-8 text. Convert it, or save a spreadsheet as CSV in UTF-8."
    return None


def _older_export(file: ProfileFile) -> str:
    """Copying the two files can put their times in either order."""
    if file.path.suffix not in REPORT_SUFFIXES:
        return ""
    for export in filter(os.path.isfile, map(file.path.with_suffix, EXPORT_SUFFIXES)):
        if export.stat().st_mtime_ns < file.modified_ns:
            return f" {export.name} beside it is older, and may be of an earlier run: to open it anyway, give its path."
    return ""
