"""A recording's communication.json and communication_matrix.json."""

from collections import defaultdict
from typing import Any

from opscope_engine.synthetic.network import Transfer, group_of, transfers
from opscope_engine.synthetic.simulation import RankRun

Json = dict[str, Any]


def communication(run: RankRun) -> Json:
    steps: Json = {f"step{step + 1}": {"p2p": {}, "collective": {}} for step in range(run.spec.steps)}
    for place, collective in run.collectives.items():
        sent = _sent(run, place)
        key = group_of(run.spec, collective.role, run.rank).key
        transit_ns = max(transfer.transit_ns for transfer in sent)
        bandwidth = {link: _bandwidth([t for t in sent if t.link == link]) for link in ("RDMA", "HCCS", "PCIE", "SIO")}
        bandwidth["SDMA"] = bandwidth["HCCS"] | {"Size Distribution": {}}
        for step, ops in enumerate(steps.values()):
            start_ns, end_ns = int(run.start[step, place]), int(run.end[step, place])
            ops[_section(collective.role)][f"{run.collective_name(step, place)}@{key}"] = {
                "Communication Time Info": _times(start_ns, end_ns - start_ns, transit_ns),
                "Communication Bandwidth Info": bandwidth,
            }
    return steps


def communication_matrix(run: RankRun) -> Json:
    by_pair: dict[tuple[str, str, str], list[Transfer]] = defaultdict(list)
    for place, collective in run.collectives.items():
        group = group_of(run.spec, collective.role, run.rank)
        for transfer in _sent(run, place):
            pair = f"{group.ranks.index(run.rank)}-{group.ranks.index(transfer.dst_rank)}"
            by_pair[_section(collective.role), f"{collective.op.lower()}-total@{group.key}", pair].append(transfer)
    sections: Json = {"p2p": {}, "collective": {}}
    for (section, op, pair), sent in by_pair.items():
        sections[section].setdefault(op, {})[pair] = {"Transport Type": sent[0].link, **_totals(sent)}
    return {f"step{step + 1}": sections for step in range(run.spec.steps)}


def _sent(run: RankRun, place: int) -> list[Transfer]:
    return transfers(run.spec, run.collectives[place], run.program[place].stage or 0, run.rank)


def _section(role: str) -> str:
    return "p2p" if role == "pp" else "collective"


def _times(start_ns: int, dur_ns: int, transit_ns: int) -> Json:
    wait_ns = dur_ns - transit_ns
    return {
        "Start Timestamp(us)": start_ns / 1000,
        "Elapse Time(ms)": dur_ns / 1e6,
        "Transit Time(ms)": transit_ns / 1e6,
        "Wait Time(ms)": wait_ns / 1e6,
        "Synchronization Time(ms)": wait_ns / 1e6,
        "Idle Time(ms)": 0,
        "Wait Time Ratio": round(wait_ns / dur_ns, 4),
        "Synchronization Time Ratio": round(wait_ns / dur_ns, 4),
    }


def _totals(sent: list[Transfer]) -> Json:
    size, transit_ns = sum(t.bytes for t in sent), sum(t.transit_ns for t in sent)
    speed = round(size / transit_ns, 4) if sent else 0
    return {"Transit Size(MB)": size / 1e6, "Transit Time(ms)": transit_ns / 1e6, "Bandwidth(GB/s)": speed}


def _bandwidth(sent: list[Transfer]) -> Json:
    totals = _totals(sent)
    sizes = {str(sent[0].bytes / 1e6): [len(sent), totals["Transit Time(ms)"]]} if sent else {}
    large = any(t.bytes > (500_000 if t.link == "RDMA" else 32_000_000) for t in sent)
    return {**totals, "Large Packet Ratio": float(large), "Size Distribution": sizes}
