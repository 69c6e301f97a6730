"""The main screen: the tabs, and the rank, step and run that they all show."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

from msgspec import Struct
from msgspec.structs import replace
from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.events import Resize
from textual.screen import Screen

from opscope_engine.core.jobs import Progress
from opscope_engine.domain.captures import Stage
from opscope_engine.ingest.runs import Run
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row
from opscope_tui.exporting import ask_and_export
from opscope_tui.loading import Loading, Opened, Stages, look_again, open_again, open_chosen, open_pair, open_requested
from opscope_tui.page import Page, Spot, View
from opscope_tui.pickers import rank_page, run_page, step_page
from opscope_tui.present.bars import bar
from opscope_tui.present.split import selection_title
from opscope_tui.present.text import Room, clipped, line, wrapped
from opscope_tui.request import Request
from opscope_tui.views import OPS, TIMELINE, tabs_for
from opscope_tui.widgets.chrome import KeyBar, TabBar
from opscope_tui.widgets.dialogs import Picker
from opscope_tui.widgets.lines import Lines
from opscope_tui.widgets.messages import Go
from opscope_tui.widgets.tab_pane import TabPane
from opscope_tui.widgets.work import ASIDE, awaited_work, cancel_work, in_background

MIN_COLUMNS, MIN_ROWS = 60, 18
_ROOMY_COLUMNS = 120
_POLL_S = 0.02

Failed = Callable[[str], object]


class _Visit(Struct, frozen=True):
    """A tab and selection that `esc` returns to."""

    tab: int
    selection: Selection


class Workspace(Screen[None]):
    AUTO_FOCUS = ""
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(digit, f"tab({index})", show=False, id=f"tab-{digit}") for index, digit in enumerate("1234567890")),
        Binding("escape", "cancel_loading", "cancel"),
        Binding("escape", "back", "back", id="back"),
        Binding("r", "pick_rank", "rank", id="rank"),
        Binding("t", "pick_step", "step", id="step"),
        Binding("x", "swap_runs", "other run", id="swap-runs"),
        Binding("R", "reload", "reload", id="run"),
        Binding("e", "export", "export", id="export"),
    ]

    def __init__(self, request: Request, loading: Loading) -> None:
        super().__init__()
        self.request = request
        self.opened: Opened | None = None
        self.selection: Selection | None = None
        self.panes: list[TabPane] = []
        self.tab = 0
        self._runs: Sequence[Run] = ()
        self._history: list[_Visit] = []
        self._loading = loading
        self._progress: Progress | None = None
        self._is_opening = True
        """Whether what is being read will replace what is shown, and not only add to it."""
        self._is_interrupted = False
        """Whether the stages of the run that is shown have given way to other work."""
        self._title = Lines(self._title_lines, id="title")

    @property
    def pane(self) -> TabPane:
        return self.panes[self.tab]

    def compose(self) -> ComposeResult:
        yield self._title
        yield TabBar()
        yield KeyBar()
        notice = f"opscope needs a terminal of {MIN_COLUMNS}x{MIN_ROWS} or more. Enlarge it, or press q."
        yield Lines(lambda room: wrapped(notice, room.width), id="too-small")

    def on_mount(self) -> None:
        self._await_opening(self._show_anew)

    def on_resize(self, event: Resize) -> None:
        self.set_class(event.size.width < MIN_COLUMNS or event.size.height < MIN_ROWS, "too-small")

    def _title_lines(self, room: Room) -> list[Text]:
        lead = line(("opscope  ", "accent"))
        if self._is_opening or not (self.opened and self.selection):
            return [line(lead, _progress_line(self._progress, 20))]
        side = self.opened.side_of(self.selection)
        lead = line(lead, (f"{side}: " if side else "", "warning"))
        reading = _progress_line(self._progress, 6 if room.width < _ROOMY_COLUMNS else 20)
        width = room.width - lead.cell_len - (reading.cell_len + 2 if reading else 0)
        title = clipped(selection_title(self.selection, width), width, pad=bool(reading))
        return [line(lead, title, line("  ", reading) if reading else "")]

    def _open(self, stages: Stages, then: Callable[[Opened], None], failed: Failed | None = None) -> None:
        self._loading.job.cancel()
        self._loading, self._is_interrupted = Loading(stages), True
        self._await_opening(then, failed)

    def _await_opening(self, then: Callable[[Opened], None], failed: Failed | None = None) -> None:
        self._is_opening = True
        self._await_stage(Progress("Opening", 0, 0), partial(self._opened, then), failed or self._open_failed)

    def _await_stage(self, activity: Progress, then: Callable[[Any], object], failed: Failed) -> None:
        """Keys wait for a run that is being opened, but not for its later stages."""
        loading, aside = self._loading, not self._is_opening

        def report(progress: Progress) -> None:
            if self._progress and not loading.job.cancelled and (progress.total > 1 or not aside):
                self._progress = replace(progress, activity=activity.activity if aside else progress.activity)
                self.call_later(self._title.show, self._title_lines)

        loading.on_progress = report
        self._show_progress(activity if aside else loading.progress or activity)
        in_background(self, "load", loading.next, then, failed, job=loading.job, aside=aside)

    def _show_progress(self, progress: Progress | None) -> None:
        self._progress, self._is_opening = progress, self._is_opening and progress is not None
        self._title.show(self._title_lines)
        self.refresh_bindings()

    def _opened(self, then: Callable[[Opened], None], result: Opened | Sequence[Run]) -> None:
        self._show_progress(None)
        if isinstance(result, Opened):
            self._is_interrupted = False
            then(result)
        else:
            self._offer(result)

    def _offer(self, runs: Sequence[Run]) -> None:
        self._runs = runs
        self._pick_run()

    def _show_anew(self, result: Opened, tab: int = 0) -> None:
        self.opened, self._history = result, []
        for pane in self.panes:
            pane.remove()
        self.panes = [TabPane(tab) for tab in tabs_for(result)]
        only_costs = result.selection.has("costs") and not result.selection.has("op_totals")
        self.call_next(self.visit, OPS if only_costs else tab, result.selection)
        self.call_next(self._read_on)

    def _follow(self, result: Opened, to_its_rank: bool = False) -> None:
        """Go over to a fuller or newer reading of the run, and leave the user where they are."""
        assert self.selection
        self.opened = result
        for pane in self.panes:
            pane.follow(result.selection.profile)
        self._show_progress(None)
        self.call_next(self.visit, self.tab, self.selection.on(result.selection) if to_its_rank else None)
        self.call_next(self._read_on)

    def _read_on(self) -> None:
        """The next stage takes every core, so the screen of this one is drawn first."""
        assert self.opened
        stage = self.opened.selection.profile.stage

        async def when_drawn() -> None:
            while awaited_work(self.app) or not (self.pane.top and self.pane.top.size):
                await asyncio.sleep(_POLL_S)
            await asyncio.sleep(_POLL_S)
            activity = Progress("reading ranks" if stage is Stage.HOST else "reading the rest", 0, 0)
            self._await_stage(activity, self._follow, self._stage_failed)

        if stage is not Stage.JOB:
            self.run_worker(when_drawn, ASIDE, "read on", exclusive=True)  # type: ignore[arg-type]

    def _open_failed(self, message: str) -> None:
        self._show_progress(None)
        if len(self._runs) > 1:
            self._pick_run(message)
        elif self.opened:
            self.notify(message, severity="error")
            self._resume()
        else:
            self.app.exit(message, return_code=2)

    def _stage_failed(self, message: str) -> None:
        """What is on the screen could never become final."""
        self.app.exit(message, return_code=2)

    def action_cancel_loading(self) -> None:
        cancel_work(self, "load")
        self._show_progress(None)
        if self.opened is None:
            self.app.exit()
        else:
            self._resume()

    def _resume(self) -> None:
        """Take up the stages of the run that is shown, if they gave way to other work."""
        if self._is_interrupted and self.selection and self.selection.profile.stage is not Stage.JOB:
            self._read_first(self.selection.device.rank, self._stage_failed)

    def _read_first(self, rank: int | None, failed: Failed | None = None) -> None:
        """Put a rank before the others, and show it once it can be."""
        assert self.selection
        profile, request = self.selection.profile, replace(self.request, rank=rank, device=None, step=None)
        follow = partial(self._follow, to_its_rank=rank != self.selection.device.rank)
        self._open(open_chosen(request, profile.run, profile.other_runs), follow, failed)

    async def visit(
        self, tab: int, selection: Selection | None = None, view: View | None = None, spot: Spot | None = None
    ) -> None:
        selection = selection or self.selection
        assert selection and self.opened
        self.tab, self.selection = tab, self.opened.current(selection)
        with self.app.batch_update():
            if not self.pane.is_attached:
                await self.mount(self.pane)
            for pane in self.panes:
                pane.display = pane is self.pane
            self.pane.show(self.selection, view, spot)
            self.query_one(TabBar).show_tabs([pane.tab.name for pane in self.panes], tab)
            self._title.show(self._title_lines)

    @on(Go)
    async def _go(self, event: Go) -> None:
        assert self.selection
        target = event.target
        self._history.append(_Visit(self.tab, self.selection))
        if isinstance(target, Spot):
            await self.visit(TIMELINE, target.selection, self.panes[TIMELINE].tab.views[0], target)
        elif isinstance(target, Selection):
            await self.visit(0, target, self.panes[0].tab.views[0])

    @on(TabBar.Clicked)
    async def _tab_clicked(self, event: TabBar.Clicked) -> None:
        await self.action_tab(event.index)

    @property
    def hints(self) -> dict[str, str]:
        return {} if self._history else {"back": "clear range"}

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        selection = self.selection
        if action == "cancel_loading":
            return self._is_opening
        if selection is None or self.opened is None:
            return False
        needs = {
            "tab": action == "tab" and parameters[0] in range(len(self.panes)),
            "back": self._history or selection.span,
            "pick_rank": len(selection.profile.selections) > 1 or selection.profile.unloaded,
            "export": selection.profile.stage >= Stage.HOST,
            "pick_step": selection != selection.whole or any(s.time != selection.time for s in selection.device.steps),
            "swap_runs": self.opened.base,
        }
        return bool(needs.get(action, True))

    async def action_tab(self, index: int) -> None:
        self._history.clear()
        await self.visit(index)

    async def action_back(self) -> None:
        assert self.selection
        back = self._history.pop() if self._history else _Visit(self.tab, self.selection.whole)
        await self.visit(back.tab, back.selection)

    async def action_swap_runs(self) -> None:
        assert self.opened and self.selection
        await self.visit(self.tab, self.opened.counterpart(self.selection))

    def action_pick_rank(self) -> None:
        assert self.selection
        self._pick(rank_page(self.selection), self.selection.on)

    def action_pick_step(self) -> None:
        assert self.selection
        self._pick(step_page(self.selection), lambda chosen: chosen)

    def _pick(self, page: Page, adapt: Callable[[Selection], Selection]) -> None:
        def chosen(row: Row | None) -> None:
            if row and isinstance(row["choice"], Selection):
                self.call_next(self.visit, self.tab, adapt(row["choice"]))
            elif row:
                self._read_first(row["rank"])

        self.app.push_screen(Picker(page), chosen)

    def action_reload(self) -> None:
        assert self.opened and self.selection
        if self.opened.base:
            self._open(open_requested(self.request), partial(self._show_anew, tab=self.tab))
        elif self.selection.profile.stage is Stage.JOB:
            self._open(open_again(self.request, self.selection), self._follow)
        else:
            in_background(self, "look", partial(look_again, self.request, self.selection), self._looked_again)

    def _looked_again(self, found: Stages | Sequence[Run]) -> None:
        """The stage that is being read gives way only to changed files."""
        if isinstance(found, Sequence):
            self._offer(found)
        else:
            self._open(found, self._follow)

    def _pick_run(self, problem: str = "") -> None:
        from opscope_tui.widgets.run_picker import RunPicker

        def chosen(row: dict[str, Run] | None) -> None:
            if row and row["base"]:
                self._open(open_pair(self.request, row["base"], row["choice"]), self._show_anew)
            elif row:
                self._open(open_chosen(self.request, row["choice"], self._runs), self._show_anew)
            elif self.opened is None:
                self.app.exit()
            else:
                self._resume()

        if self.opened and len(self._runs) == 1:
            self.notify("No capture is new or has changed.")
            self._resume()
        else:
            self.app.push_screen(RunPicker(run_page(self._runs, problem), self.request.options), chosen)

    def action_export(self) -> None:
        assert self.opened and self.selection
        pair = self.opened.pair(self.selection) if self.opened.base else None
        ask_and_export(self, self.pane.top, self.selection, self.pane.tab.name.lower(), pair)


def _progress_line(progress: Progress | None, bar_width: int) -> Text:
    if progress is None:
        return line()
    done, total = progress.done, progress.total
    count = f" {bar(done / total, bar_width)} {done:,} of {total:,}" if total > 1 else "…"
    return line((progress.activity, "warning"), count)
