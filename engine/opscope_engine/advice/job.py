"""Rules about a whole job, which compare its ranks."""

from typing import NamedTuple

import numpy as np

from opscope_engine.advice.finding import MOST_NAMED, Diagnosis, Evidence, short
from opscope_engine.advice.model import excess_by_part, with_stage_cause
from opscope_engine.advice.rule import Answer, Rule
from opscope_engine.analysis.cluster.absence import absence
from opscope_engine.analysis.cluster.delays import Excess
from opscope_engine.analysis.cluster.links import links, slow_links
from opscope_engine.analysis.cluster.matching import CLOCK_SLACK_NS, match_collectives
from opscope_engine.analysis.cluster.members import absent_ranks, cluster_of
from opscope_engine.analysis.cluster.numbering import numbering_member
from opscope_engine.analysis.cluster.stages import pipeline
from opscope_engine.analysis.cluster.straggler import find_stragglers
from opscope_engine.core.units import counted, duration, percent
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.summary import named_ranks
from opscope_engine.query.profile import Profile, Selection
from opscope_engine.store.database import Row

_CAUSES = {
    "compute": ("it computes longer", "It computes {extra_ns} longer."),
    "clock": ("its clock is lower", "It computes {extra_ns} longer, at {mhz} MHz against {peer_mhz}."),
    "host": ("its host is slow", "Compute does not explain it: its device stands idle while {peer} waits."),
}


class JobCase(NamedTuple):
    """A job in the chosen step, or else in all steps after the warm-up."""

    profile: Profile
    step: int | None

    @property
    def window_ns(self) -> int:
        """The longest of any rank: one that starts late has a short window, which is not the job's."""
        job = cluster_of(self.profile)
        return int(np.nansum(job.grid("window_ns")[:, job.judged(self.step)], axis=1).max())

    @property
    def steps(self) -> int:
        job = cluster_of(self.profile)
        return int(job.judged(self.step).sum()) if job.members[0].device.steps else 0


class JobRule(Rule[JobCase, Diagnosis], frozen=True, eq=False):
    """Its diagnosis names the device to look at."""


@JobRule.of(
    "straggler",
    {
        "compute serving": "Give {late} the same work as its peers: compare their requests, tokens and expert loads. "
        "If those are equal, run it on another device.",
        "host serving": "Look at the host of {late}: CPU binding, other processes, garbage collection, and work that "
        "only this rank does, such as scheduling and sampling.",
        "other-shapes": "Give {late} the same work as its peers: even out the batch sizes and sequence lengths that "
        "make these shapes differ.",
        "compute": "Give {late} the same work as its peers: compare their batch sizes, sequence lengths and expert "
        "loads. If the shapes are equal, run it on another device.",
        "clock": "Check the temperature and the power limit of the device of {late}, or move the rank to another.",
        "host": "Look at the host of {late}: its data loader and disk, CPU binding, other processes, garbage "
        "collection, and work that only this rank does, such as logging.",
    },
    behind="straggler",
)
def straggler(case: JobCase) -> Answer:
    verdict = find_stragglers(*case)
    if isinstance(verdict, Unavailable) or not verdict.cause:
        return verdict if isinstance(verdict, Unavailable) else None
    job, cause, (worst, *others) = cluster_of(case.profile), verdict.cause, verdict.stragglers
    if cause.kind == "host" and job.members[worst.member].facts.unrecorded:
        return Unavailable(f"Some kernels of {job.labels[worst.member]} are lost, so it only seems to stand idle.")
    late, peer, (reason, sign) = job.labels[worst.member], job.labels[worst.peer], _CAUSES[cause.kind]
    waits = "It waits {less_ns} less than a typical peer ({peer}) "
    waits += "in {matched:matched collective}" if verdict.matched else "going by the totals of its steps"
    waits += "; {exposed_ns} of that is not hidden under compute."
    waits += " It is late in {late_steps} of {steps} steps." if worst.steps > 1 else ""
    figures = {"less_ns": worst.waited_less_ns, "exposed_ns": worst.exposed_ns, "late_steps": worst.late_steps}
    evidence: list[str] = [
        Evidence(waits, peer=peer, matched=verdict.matched, steps=worst.steps, **figures),
        Evidence(sign, extra_ns=worst.extra_compute_ns, mhz=cause.mhz, peer_mhz=cause.peer_mhz, peer=peer),
    ]
    if beyond := list(map(_excess, cause.items[:MOST_NAMED])):
        evidence.append(Evidence("Beyond {peer}: {beyond}.", peer=peer, beyond=beyond))
    signs: tuple[str, ...] = (cause.kind,)
    if cause.kind == "compute":
        own, peers = (job.selection(member, case.step) for member in (worst.member, worst.peer))
        evidence += excess_by_part(own, peers)
        if cause.items and (shapes := _other_shapes(cause.items[0].name, own, peers)):
            evidence.append(shapes)
            signs += ("other-shapes",)
    if others:
        named, most_ns = job.named([other.member for other in others]), others[0].exposed_ns
        evidence.append(Evidence("Also late, by up to {most_ns}: {also_late}.", most_ns=most_ns, also_late=named))
    if absent_ranks(case.profile):
        evidence.append("Some ranks were not captured, and one of those may be later still.")
    return Diagnosis(
        summary="Straggler",
        subject=Evidence("{late} makes the others wait {wait_ns}; " + reason, late=late, wait_ns=worst.exposed_ns),
        recoverable_ns=worst.exposed_ns,
        evidence=tuple(evidence),
        signs=signs,
        selection=job.selection(worst.member, case.step),
    )


def _other_shapes(op_type: str, own: Selection, peers: Selection) -> str | None:
    """A sentence if the operator spends most time on inputs that the peer never gives it."""
    query = """SELECT input_shapes FROM selected WHERE op_type = ? AND trim(input_shapes, ';') != ''
        GROUP BY 1 ORDER BY sum(dur_ns) DESC, 1"""
    shapes, peer_shapes = ([text for (text,) in member.rows(query, [op_type])] for member in (own, peers))
    if not shapes or not peer_shapes or shapes[0] in peer_shapes:
        return None
    sentence = "Its inputs differ: {name} runs on {shapes}, against {peer_shapes}."
    return Evidence(
        sentence, name=op_type, shapes=short(shapes[0].rstrip(";")), peer_shapes=short(peer_shapes[0].rstrip(";"))
    )


def _excess(item: Excess) -> str:
    calls = " ({calls:call} against {peer_calls})" if item.calls != item.peer_calls else ""
    figures = {"what": item.name[:80], "extra_ns": item.extra_ns, "calls": item.calls, "peer_calls": item.peer_calls}
    return Evidence("{what} +{extra_ns}" + calls, **figures)


@JobRule.of(
    "uncaptured-straggler",
    "Capture every rank, over three steps or more, to see which one is late and why.",
    behind="straggler",
)
def uncaptured_straggler(case: JobCase) -> Answer:
    if not (absent := absence(*case)) or not absent.is_late:
        return None
    job = cluster_of(case.profile)
    waited = "{member} spends {wait_ns} in collectives beyond what their data needs, with every captured peer there."
    if not job.members[1:]:
        waited = "It spends {wait_ns} in collectives beyond what their data needs."
    evidence: list[str] = [
        Evidence(waited, member=job.labels[absent.member].capitalize(), wait_ns=absent.held_up_ns),
        f"Not captured: {named_ranks(absent.ranks)}.",
    ]
    subject = "a rank that was not captured probably makes the others wait {wait_ns}"
    if 2 * absent.at_start_ns > absent.held_up_ns:
        subject += ", if only at the start"
        evidence.append("Most of that is in the first collective, so a rank may only have started its profiler later.")
    return Diagnosis(
        summary="Straggler",
        subject=Evidence(subject, wait_ns=absent.held_up_ns),
        recoverable_ns=absent.held_up_ns,
        evidence=tuple(evidence),
        selection=job.selection(absent.member, case.step),
    )


def job_notes(profile: Profile, step: int | None = None) -> list[str]:
    """What bears on a comparison of ranks, and is no finding."""
    of_the_run = _clock_note(profile), _numbering_note(profile)
    return list(filter(None, [late_start_note(profile, step), absence_note(profile, step), *of_the_run]))


def absence_note(profile: Profile, step: int | None = None) -> str | None:
    if not (absent := absence(profile, step)) or absent.is_late or not absent.may_be_late:
        return None
    found = find_stragglers(profile, step)
    if not isinstance(found, Unavailable) and found.stragglers:
        return None
    return (
        f"Exposed communication takes {percent(absent.exposed_share, 0)} of the time of "
        f"{cluster_of(profile).labels[absent.member]}. Some of it may be waiting for a rank that was not captured."
    )


def _numbering_note(profile: Profile) -> str | None:
    job = cluster_of(profile)
    shifts = list(job.shifts.values())
    if not (shifted := [member for member, shift in enumerate(shifts) if shift]):
        return None
    shift, example, first = shifts[shifted[0]], job.labels[shifted[0]], job.labels[numbering_member(job.members)]
    return (
        f"Each device counts its steps from the first that it recorded, so the numbers differ on {job.named(shifted)}: "
        f"step {max(-shift, 0)} of {example} ran with step {max(shift, 0)} of {first}."
    )


def _clock_note(profile: Profile) -> str | None:
    """Captures that each count from their own recorded start are apart by design."""
    offsets_ns = match_collectives(profile).offsets_ns
    zeros_ns = [member.facts.clock_zero_ns for member in cluster_of(profile).members]
    if not offsets_ns.any() or (apart_ns := int(np.ptp(offsets_ns + zeros_ns))) <= CLOCK_SLACK_NS:
        return None
    return (
        f"Going by the ends of their collectives, the ranks' clocks differ by up to {duration(apart_ns)}. "
        "Waits are measured without a common clock, and the ranks' lanes are shifted to one."
    )


def late_start_note(profile: Profile, step: int | None = None) -> str | None:
    verdict = find_stragglers(profile, step)
    if isinstance(verdict, Unavailable) or not (late := verdict.late_starter):
        return None
    return (
        f"The capture of {cluster_of(profile).labels[late.member]} begins later, so its peers first wait "
        f"{duration(late.late_start_ns)} for it. That is not held against it, since profilers do not start together."
    ) + (" Capture three steps or more to see whether it recurs." if len(cluster_of(profile).steps) == 1 else "")


@JobRule.of(
    "stage-imbalance",
    {
        "movable": "Move about {moved:layer} from stage {heavy} to stage {light}.",
        "!head|embedding": "Move layers from stage {heavy} to stage {light}. Count the embedding, and the output layer "
        "with its loss, as layers of their own.",
    },
    {"head": "A fused or chunked cross-entropy makes the head cheaper, since it does not copy the logits."},
    # Megatron-LM 000c4ac, megatron/training/arguments.py
    {"megatron": "--decoder-first-pipeline-num-layers and --decoder-last-pipeline-num-layers size the end stages."},
    behind="ranks",
)
def stage_imbalance(case: JobCase) -> Answer:
    stages = pipeline(*case)
    if not stages or not stages.imbalanced:
        return None
    job, figures = cluster_of(case.profile), dict[str, object](steps=stages.steps, excess_ns=stages.excess_ns)
    for name, stage in (("heavy", stages.heaviest), ("light", stages.lightest)):
        figures |= {name: stage.number, f"{name}_ranks": job.named(stage.members), f"{name}_ns": stage.compute_ns}
        figures[f"{name}_exposed_ns"] = stage.exposed_communication_ns
    subject = "stage {heavy} ({heavy_ranks}) computes {heavy_ns}, stage {light} ({light_ranks}) {light_ns}"
    evidence = (
        "Stage {light} spends {light_exposed_ns} in exposed communication, and stage {heavy} {heavy_exposed_ns} "
        + ("(medians over their ranks, over {steps} steps)." if stages.steps > 1 else "(medians over their ranks)."),
        "With equal stages, stage {heavy} would compute {excess_ns} less.",
    )
    heavy, light = (
        max((job.selection(member, case.step) for member in stage.members), key=lambda member: member.has("tasks"))
        for stage in (stages.heaviest, stages.lightest)
    )
    found = Diagnosis(
        summary="Stage imbalance",
        subject=Evidence(subject, **figures),
        recoverable_ns=stages.excess_ns,
        evidence=tuple(Evidence(sentence, **figures) for sentence in evidence),
        selection=heavy,
    )
    return with_stage_cause(found, heavy, light)


@JobRule.of(
    "slow-link",
    {"RDMA": "Check the network cards, cables and switch ports,", "any": "Check the {link} link's health,"},
    "and run a bandwidth test between the two devices. If it is fast alone, look for copies or other "
    "traffic that share the link.",
    needs=[lambda case: table if isinstance(table := links(*case), Unavailable) else True],
    behind="links",
)
def slow_link(case: JobCase) -> Answer:
    if not (slow := slow_links(*case)):
        return None
    worst, job = slow[0], cluster_of(case.profile)
    sender = job.of_rank(worst["src_rank"], case.step)
    lost_ns = min(worst["excess_ns"], sender.time.exposed_communication_ns) if sender.time else worst["excess_ns"]
    each = "{pair}: {gb_per_s} GB/s over {link}, {share:0} of its peers' speed, which cost {excess_ns}."
    evidence = [_about_link(each, link) for link in slow[:MOST_NAMED]]
    if unnamed := len(slow[MOST_NAMED:]):
        evidence.append(f"And {counted(unnamed, 'more slow link')}.")
    return Diagnosis(
        summary="Slow link",
        subject=_about_link("{pair} runs at {share:0} of its peers' speed", worst),
        # A warm-up step sends as much as any other.
        recoverable_ns=round(lost_ns * job.judged(None).mean()) if case.step is None else lost_ns,
        evidence=tuple(evidence),
        signs=(worst["link"],),
        selection=sender,
    )


def _about_link(sentence: str, link: Row) -> str:
    receiver = f"member {link['dst_member']} of its group" if link["dst_rank"] is None else f"rank {link['dst_rank']}"
    sender = "the device" if link["src_rank"] is None else f"rank {link['src_rank']}"
    figures = {"share": link["relative_speed"], "gb_per_s": f"{link['gb_per_s']:.1f}", "excess_ns": link["excess_ns"]}
    return Evidence(sentence, pair=f"{sender} to {receiver}", link=link["link"], **figures)
