import random

import numpy as np
import pytest

from opscope_engine.analysis.timeline.details import range_detail, span_detail
from opscope_engine.analysis.timeline.device import device_lanes
from opscope_engine.analysis.timeline.frame import LEAST_BAR_CELLS, frame
from opscope_engine.analysis.timeline.host import MOST_DEPTH
from opscope_engine.analysis.timeline.lanes import Lane
from opscope_engine.analysis.timeline.navigator import Navigator
from opscope_engine.analysis.timeline.search import ItemId, first_launched, launcher, locate, search
from opscope_engine.analysis.timeline.times import offset, parse_destination, parse_range
from opscope_engine.analysis.timeline.tracks import NOTHING, CounterSeries, Name, NamedTrack, Names
from opscope_engine.analysis.timeline.viewport import Viewport
from opscope_engine.core.errors import ProfileError
from opscope_engine.core.intervals import Span
from opscope_engine.core.units import Unit
from opscope_engine.domain.missing import Unavailable
from opscope_engine.store.database import Queries
from tests.support.staged import capture, span, staged_job, staged_profile, task
from tests.support.timeline import BASE_NS, US, at, busy_profile


@pytest.fixture(scope="module")
def selection():
    return busy_profile().select()


@pytest.fixture(scope="module")
def lanes(selection):
    return device_lanes(selection)


def test_counter_series_take_the_same_few_queries_however_many_they_are(monkeypatch):
    samples = [{"name": f"c{n:03}", "time_ns": at(us), "value": n + us} for us in (2, 1) for n in range(300)]
    selection, queries, running = staged_profile([task("a", at(0), US)], samples=samples).select(), [], Queries.running
    monkeypatch.setattr(Queries, "running", lambda *args: queries.append(args[1]) or running(*args))
    counters = device_lanes(selection).timeline.groups[-1].levels[-1]()
    assert [(lane.label, *lane.track.values) for lane in counters] == [(f"c{n:03}", n + 1, n + 2) for n in range(300)]
    assert len(queries) < 10


def named_track(spans, fetched):
    def fetch(ids):
        fetched.append(ids)
        return {item: Name(f"item {item}", "") for item in ids}

    starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
    ids = np.arange(len(spans), dtype=np.int32)
    return NamedTrack(starts, ends, ids, ids.astype(np.uint64), np.zeros(len(spans), np.int8), Names("task", fetch))


def names_by_lane(group, level):
    return [[lane.track.name(item).full for item in range(len(lane.track))] for lane in group.levels[level]()]


def id_of(selection, name):
    if (task_id := selection.value("SELECT task_id FROM tasks WHERE name = ?", [name])) is not None:
        return ItemId("task", task_id)
    return ItemId("span", selection.value("SELECT span_id FROM host_spans WHERE name = ?", [name]))


@pytest.mark.parametrize("seed", range(60))
def test_a_frame_agrees_with_counting_every_nanosecond(seed):
    rng = random.Random(seed)
    starts = sorted(BASE_NS + rng.randrange(300) for _ in range(rng.randrange(25)))
    spans = [(start, start + rng.choice([0, 1, 3, 10, 80])) for start in starts]
    fetched = []
    track = named_track(spans, fetched)
    viewport = Viewport(BASE_NS + rng.randrange(-40, 200), rng.randrange(1, 9), rng.randrange(1, 50))
    [drawn] = frame([Lane("", "", track)], viewport)

    busy = {time for start, end in spans for time in range(start, end)}
    cells = [range(viewport.time_at(cell), viewport.time_at(cell + 1)) for cell in range(viewport.cells)]
    assert drawn.levels.tolist() == [len(busy.intersection(cell)) / len(cell) for cell in cells]
    for time, item in zip(viewport.edges.tolist(), track.at(viewport.edges), strict=True):
        assert time not in busy if item == NOTHING else time in range(*spans[item])
    for bar in drawn.bars:
        assert bar.stop - bar.first >= LEAST_BAR_CELLS and bar.name.full == f"item {bar.item}"
        assert spans[bar.item][0] <= cells[bar.first].start and cells[bar.stop - 1].stop <= spans[bar.item][1]
    assert [sorted(ids) for ids in fetched] == [sorted({bar.item for bar in drawn.bars})] * bool(drawn.bars)


@pytest.mark.parametrize("seed", range(20))
def test_a_counter_shows_the_highest_value_of_each_cell(seed):
    rng = random.Random(seed)
    times = sorted(rng.sample(range(100), rng.randrange(1, 30)))
    values = [float(rng.randrange(1, 50)) for _ in times]
    ends = [*times[1:], 120]
    series = CounterSeries(np.array(times), np.array(ends), np.array(values), Unit.NUMBER)
    viewport = Viewport(rng.randrange(-30, 100), rng.randrange(1, 9), rng.randrange(1, 30))
    held = {time: value for start, end, value in zip(times, ends, values, strict=True) for time in range(start, end)}
    expected = [max(held.get(edge + ns, 0) for ns in range(viewport.cell_ns)) for edge in viewport.edges[:-1]]
    assert series.levels(viewport.edges) * max(values) == pytest.approx(expected)


def test_a_counter_before_its_first_sample_is_unknown():
    series = CounterSeries(np.array([50]), np.array([60]), np.array([7.0]), Unit.NUMBER)
    assert [frame([Lane("", "", series)], Viewport(start, 1, 10))[0].figure for start in (0, 45)] == [None, 7]


def test_ticks_are_round_offsets_with_the_digits_that_they_need():
    assert list(Viewport(1000 + 130, 10, 60).ticks(1000, 12)) == [200, 400, 600]
    assert list(Viewport(1000 - 130, 10, 30).ticks(1000, 10)) == [-100, 0, 100]
    assert [offset(412_350_000, 50_000), offset(2 * 10**9, 10**9), offset(500, 100, 2000)] == [
        "412.35 ms",
        "2 s",
        "0.5 µs",
    ]


def test_the_lanes_of_a_device(lanes):
    shown = [lane for group in lanes.timeline.groups for lane in group.levels[group.first_level]()]
    assert {lane.label: lane.track.cover.length_ns // US for lane in shown[:-3]} == {
        "ranges": 3300,
        "loader": 900,
        "main": 1000,
        "compute": 3100,
        "communication": 1200,
        "exposed comm": 900,
        "AI Core": 3100,
        "AI CPU": 300,
        "idle": 2300,
        "stream 2": 3100,
        "collectives": 1200,
        "stream 10": 300,
    }
    assert [lane.label for lane in shown[-3:]] == ["mem allocated", "mem reserved", "core_mhz"]
    assert lanes.timeline.bounds == Span(at(-500), at(6300))


def test_streams_are_the_same_when_read_in_batches(lanes, monkeypatch):
    monkeypatch.setattr("opscope_engine.store.batches.BATCH_ROWS", 2)
    streams = device_lanes(busy_profile().select()).streams
    assert names_by_lane(streams, 1) == names_by_lane(lanes.streams, 1)
    assert names_by_lane(streams, 1)[1:] == [["allReduce_1"], ["Index_1"]]


def test_lanes_that_do_not_apply_are_left_out():
    timeline = device_lanes(staged_profile([task("a", 10, 5)]).select()).timeline
    assert [lane.label for group in timeline.groups for lane in group.levels[-1]()] == ["compute", "idle", "tasks"]


def test_samples_outside_the_tasks_can_be_reached():
    samples = [{"name": "core_mhz", "time_ns": time_ns, "value": 800} for time_ns in (5, 9000)]
    timeline = device_lanes(staged_profile([task("a", 100, 50)], samples=samples).select()).timeline
    assert (timeline.home, timeline.bounds) == (Span(100, 150), Span(5, 9001))


def test_totals_have_no_timeline_and_host_spans_alone_have_one():
    totals = [{"kind": "compute", "op_type": "Add", "calls": 1, "total_ns": 5}]
    assert isinstance(device_lanes(staged_profile(op_totals=totals).select()), Unavailable)
    timeline = device_lanes(staged_profile(op_totals=totals, host_spans=[span("a", 70, 5)]).select()).timeline
    assert (timeline.home, timeline.origin_ns) == (Span(70, 75), 70)


def test_a_thread_unfolds_to_its_calls_and_then_to_its_frames(lanes):
    main, calls, launches = lanes.host.threads["main"], ["aten::mm", "aten::addmm"], ["launch_one", "launch_graph"]
    assert names_by_lane(main, 0) == [calls]
    assert names_by_lane(main, 1) == [["forward"], calls, launches]
    assert names_by_lane(main, 2) == [["train.py(7): main"], ["forward"], calls, launches]


def test_runaway_recursion_shares_a_last_lane():
    spans = [span("f", depth, 2 * (400 - depth), "python") for depth in range(400)]
    [thread] = device_lanes(staged_profile([task("a", 0, 5)], host_spans=spans).select()).host.threads.values()
    assert [len(lane.track) for lane in thread.levels[-1]()] == [1] * MOST_DEPTH + [400 - MOST_DEPTH]


def test_every_task_and_span_of_a_later_rank_is_found():
    tasks = [task("late", 50, 5, stream="it's", wait_ns=0), task("early", 10, 0, stream="it's", wait_ns=0)]
    ranks = (capture(tasks, facts={"rank": r}, host_spans=[span("a", 0, 9), span("b", 0, 9)]) for r in range(2))
    selection = staged_job(*ranks).select(rank=1)
    lanes = device_lanes(selection)
    for name in ("late", "early", "a", "b"):
        place = locate(selection, lanes, id_of(selection, name), dict.fromkeys(lanes.timeline.groups, 0))
        assert place.lane.track.name(place.item).full == name


def test_launches_lead_both_ways(selection):
    add, matmul, call = (id_of(selection, name) for name in ("Add_2", "MatMul_2", "launch_graph"))
    assert launcher(selection, add) == call
    assert launcher(selection, call) == id_of(selection, "aten::addmm")
    assert first_launched(selection, call.id) == matmul
    assert first_launched(selection, call.id, preferred=add) == add
    assert span_detail(selection, id_of(selection, "forward").id).launched.total_ns == 2700 * US
    with pytest.raises(ProfileError, match="no launch record"):
        launcher(selection, id_of(selection, "Add_1"))
    with pytest.raises(ProfileError, match="No task"):
        first_launched(selection, id_of(selection, "load_batch").id)


def test_search_finds_tasks_and_then_host_spans(selection, monkeypatch):
    matches = search(selection, "ADD")
    assert [matches.item(n) for n in range(3)] == [id_of(selection, n) for n in ("Add_1", "Add_2", "aten::addmm")]
    assert [matches.first_from(at(2000), False), matches.first_from(at(5000), False)] == [1, 0]
    assert matches.first_from(at(0), on_host=True) == 2
    assert [len(search(selection, text)) for text in ("_2 mat", "'); --", "%", "from tasks")] == [1, 0, 0, 0]
    monkeypatch.setattr("opscope_engine.analysis.timeline.search.MOST_MATCHES", 1)
    with pytest.raises(ProfileError, match="Add a word"):
        search(selection, "add")


def test_a_range_is_summed_up_with_its_tasks_clipped(selection):
    detail = range_detail(selection, Span(at(900), at(3200)))
    assert (detail.time.compute_ns, detail.time.exposed_communication_ns) == (400 * US, 900 * US)
    assert [(op.op_type, op.total_ns // US) for op in detail.work.top] == [
        ("allReduce", 1100),
        ("MatMul", 300),
        ("Add", 100),
    ]


@pytest.mark.parametrize(
    ("text", "start_us", "end_us"),
    [
        ("1.5ms", 1500, 1500),
        (" 1,500 µs ", 1500, 1500),
        ("-.2MS", -200, -200),
        ("2ms..1ms", 1000, 2000),
        ("6ms .. 9s", 6000, 6300),
        ("step 2", 3000, 6300),
        ("1", 0, 3000),
        (str(at(40)), 40, 40),
    ],
)
def test_destinations(lanes, text, start_us, end_us):
    assert parse_destination(text, lanes.timeline) == Span(at(start_us), at(end_us))


@pytest.mark.parametrize(("text", "cause"), [("9", "steps are 1-2"), ("7s", "runs from"), ("1,5ms", "not a time")])
def test_a_bad_destination_names_the_cause(lanes, text, cause):
    with pytest.raises(ProfileError, match=cause):
        parse_destination(text, lanes.timeline)


def test_any_typed_text_is_a_place_or_a_message(lanes):
    rng, (first, last) = random.Random(0), lanes.timeline.bounds
    pieces = ["1", "9" * 30, ".", "..", "-", "ms", "s", "ns", "step", " ", ",", "e", "٣", "\0"]
    for _ in range(2000):
        text, other = ("".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(2))
        try:
            found = parse_range(text, other, lanes.timeline) if other else parse_destination(text, lanes.timeline)
        except ProfileError:
            continue
        assert first <= found.start_ns <= found.end_ns <= last


@pytest.mark.parametrize("seed", range(15))
def test_no_run_of_moves_loses_the_cursor(selection, lanes, seed):
    rng, navigator = random.Random(seed), Navigator(lanes.timeline, 60, 8)
    stack = navigator.stack
    items = [ItemId(source, number) for source in ("task", "span") for number in range(7)]
    places = [locate(selection, lanes, item, stack.levels) for item in items]

    def pin():
        if len(stack.pinned) < 4:
            stack.pin(navigator.lane)

    def fold():
        group = rng.choice(lanes.timeline.groups)
        navigator.fold(group, rng.randrange(len(group.levels)))

    moves = [
        lambda: navigator.zoom(rng.choice([0.5, 2, 1000, 0.001])),
        lambda: navigator.pan(rng.choice([-1, 1])),
        lambda: navigator.nudge(rng.randrange(-99, 99)),
        lambda: navigator.move_down(rng.randrange(-4, 5)),
        lambda: navigator.step(rng.choice([-1, 1])),
        lambda: navigator.resize(rng.randrange(1, 200), rng.randrange(8, 50)),
        lambda: navigator.show_place(rng.choice(places), rng.random() < 0.5),
        lambda: navigator.unpin(navigator.lane) if navigator.lane in stack.pinned else pin(),
        navigator.fit,
        navigator.reset,
        navigator.mark,
        fold,
    ]
    for _ in range(400):
        rng.choice(moves)()
        slots = stack.slots()
        assert 0 <= navigator.cursor_cell < navigator.viewport.cells
        assert [slot.lane for slot in slots].count(navigator.lane) == 1
        assert sum(slot.rows for slot in slots) <= stack.rows
        assert navigator.selected is None or navigator.selected < len(navigator.lane.track)
        assert navigator.marked is None or navigator.marked.length_ns > 0
