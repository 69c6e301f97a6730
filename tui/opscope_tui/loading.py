"""What the app opens for a request: one run a stage at a time, two to compare, or a choice."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from threading import Thread

from msgspec import Struct
from msgspec.structs import replace

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.jobs import Job, Progress, current_job
from opscope_engine.domain.captures import Stage
from opscope_engine.ingest.runs import Run
from opscope_engine.query.opening import find_runs, open_profile, open_run
from opscope_engine.query.profile import Profile, Selection
from opscope_engine.query.readings import in_reading
from opscope_engine.query.staged import open_in_stages
from opscope_engine.store.table import Table
from opscope_tui.request import Request


class Opened(Struct, frozen=True):
    selection: Selection
    base: Selection | None = None
    """The run that `selection` is compared with."""

    def current(self, selection: Selection) -> Selection:
        """A selection that may be of an earlier reading of the run, in this one."""
        if self.side_of(selection) == "base":
            return selection
        return in_reading(selection, self.selection.profile) or selection.on(self.selection)

    def side_of(self, selection: Selection) -> str | None:
        if self.base is None:
            return None
        return "base" if selection.profile is self.base.profile else "new"

    def counterpart(self, selection: Selection) -> Selection:
        """The same rank and step of the other run, as far as it has them."""
        assert self.base
        other = self.selection if selection.profile is self.base.profile else self.base
        same_rank = (s for s in other.profile.selections if s.device.label == selection.device.label)
        return selection.on(next(same_rank, other))

    def pair(self, selection: Selection) -> tuple[Selection, Selection]:
        """The base and the new selection, whichever of the two `selection` is."""
        selection = selection.in_step(selection.step)
        other = self.counterpart(selection)
        selection = other.on(selection)
        return (selection, other) if self.side_of(selection) == "base" else (other, selection)


class Rounds(list[Run]):
    """Runs of `msprof op` to choose from, with what each of them measured."""

    table: Table


def _choices(runs: Sequence[Run], request: Request) -> Sequence[Run]:
    from opscope_engine.output.kernels import round_table

    if (table := round_table(runs, request.options)) is None:
        return runs
    rounds = Rounds(runs)
    rounds.table = table
    return rounds


Stages = Iterator[Opened | Sequence[Run]]


class Loading:
    """Goes through stages, one at each call of `next`. The first starts at once, beside the app's own start."""

    def __init__(self, stages: Stages) -> None:
        self.job = Job(self._report)
        self.progress: Progress | None = None
        """The latest, which may have come before the app was there to be told."""
        self.on_progress: Callable[[Progress], None] = lambda _: None
        self._stages = stages
        self._first: Future[Opened | Sequence[Run]] | None = Future()
        Thread(target=self._read_first, args=[self._first], daemon=True).start()

    def next(self) -> Opened | Sequence[Run]:
        first, self._first = self._first, None
        return first.result() if first else next(self._stages)

    def _report(self, progress: Progress) -> None:
        self.progress = progress
        self.on_progress(progress)

    def _read_first(self, answer: Future[Opened | Sequence[Run]]) -> None:
        try:
            answer.set_result(self.job.run(partial(next, self._stages)))
        except BaseException as error:  # noqa: BLE001
            answer.set_exception(error)


def open_requested(request: Request) -> Stages:
    if len(request.paths) == 2:
        yield _open_two(request)
        return
    runs = find_runs(request.paths or Path.cwd(), request.options)
    main = [run for run in runs if not run.companion] or runs
    yield from open_chosen(request, main[0], runs) if request.paths and len(main) == 1 else [_choices(runs, request)]


def open_chosen(request: Request, run: Run, runs: Sequence[Run], rank: int | None = None) -> Stages:
    """One of `runs`, starting with `rank`, or else with the request's."""
    others = [other for other in runs if other != run]
    for profile in open_in_stages(run, request.options, others, request.rank if rank is None else rank):
        try:
            yield Opened(request.select(profile))
        except ProfileError:
            # What was asked for may be in a part that is not read yet.
            if profile.stage is Stage.JOB:
                raise


def open_pair(request: Request, base: Run, new: Run) -> Stages:
    yield _compared(request, *(partial(open_run, run, request.options) for run in (base, new)))


def open_again(request: Request, shown: Selection) -> Stages:
    found = look_again(request, shown)
    yield from [found] if isinstance(found, Sequence) else found


def look_again(request: Request, shown: Selection) -> Stages | Sequence[Run]:
    """The stages of the run that is shown, if its files have changed. Otherwise the runs to choose from."""
    runs, known = (
        find_runs(request.paths or Path.cwd(), request.options),
        [shown.profile.run, *shown.profile.other_runs],
    )
    paths = {capture.path for capture in shown.profile.run.captures}
    same = [run for run in runs if any(capture.path in paths for capture in run.captures)][:1]
    if same and not _files(known[:1]) <= _files(same) <= _files(known):
        return open_chosen(replace(request, rank=None, device=None, step=None), same[0], runs, shown.device.rank)
    choices = sorted(known, key=lambda run: -run.recency_ns) if _files(runs) == _files(known) else runs
    return _choices(choices, request)


def _files(runs: Sequence[Run]) -> set[object]:
    return {capture.files for run in runs for capture in run.captures}


def _open_two(request: Request) -> Opened:
    """Two paths are compared, unless they hold parts of one job. Only reading those can confirm it."""
    paths, options = request.paths, request.options
    if any(_spans(run, paths) for run in find_runs(paths, options)):
        together = open_profile(paths, options)
        if all(run.companion for run in together.other_runs) and _spans(together.run, paths):
            return Opened(request.select(together))
    return _compared(request, *(partial(open_profile, path, options) for path in paths))


def _compared(request: Request, open_base: Callable[[], Profile], open_new: Callable[[], Profile]) -> Opened:
    from opscope_engine.analysis.diff.comparison import paired

    before, after = _with_label("Base run", open_base), _with_label("New run", open_new)
    base, new = paired(before, after, request.rank, request.device, request.step)
    return Opened(new, base)


def _with_label(label: str, open_one: Callable[[], Profile]) -> Profile:
    """The progress says which run it is of, since it starts again with the second."""
    job = current_job()
    report = job.on_progress
    job.on_progress = lambda progress: report(replace(progress, activity=f"{label}: {progress.activity}"))
    try:
        job.on_progress(Progress("Opening", 0, 0))
        return open_one()
    finally:
        job.on_progress = report


def _spans(run: Run, paths: Sequence[Path]) -> bool:
    places = [capture.path.resolve() for capture in run.captures]
    return all(any(place.is_relative_to(path.expanduser().resolve()) for place in places) for path in paths)
