from opscope_engine import open_profile
from opscope_engine.advice.advisor import advise
from opscope_tui.present.split import selection_title
from tests.support.jobs import worker_events, write_kineto
from tests.support.kernels import write_ranks
from tests.support.staged import staged_profile, task


def test_tasks_before_the_first_step_are_named_unless_a_step_is_chosen():
    whole = staged_profile([task("earlier", 0, 25), task("stepped", 30, 70, step=6)]).select()
    assert selection_title(whole).plain == "staged · Ascend · step 6 and earlier tasks (30%) · 2 tasks"
    assert selection_title(whole.in_step(6)).plain == "staged · Ascend · step 6"
    assert selection_title(whole, 45).plain == "staged · step 6 and earlier tasks (30%)"


def test_a_job_size_that_was_not_recorded_is_a_lower_bound(tmp_path):
    assert "rank 0 of 6+ " in selection_title(open_profile(write_ranks(tmp_path, (0, 5))).select()).plain


def test_a_member_with_no_rank_has_its_own_name(tmp_path):
    for member in (0, 1):
        write_kineto(tmp_path / f"{member}.json", worker_events(member, device=0))
    assert " · GPU · process 101 · 3 steps" in selection_title(open_profile(tmp_path).selections[1]).plain


def test_tasks_after_the_last_step_are_named_and_noted():
    stepped = task("stepped", 10, 60, step=6)
    later = staged_profile([stepped, task("later", 70, 40)]).select()
    assert " · step 6 and later tasks (40%) · " in selection_title(later).plain
    assert "The last 40 ns (40% of the time) is in no step." in advise([later]).notes[0]
    both = staged_profile([task("earlier", 0, 10), stepped, task("later", 70, 30)]).select()
    assert " · step 6 and tasks in no step (40%) · " in selection_title(both).plain


def test_a_step_is_one_of_a_count_only_where_that_could_hold_its_number():
    def title(*steps):
        profile = staged_profile([task("Add", 100 * step, 50, step=step) for step in steps])
        return selection_title(profile.select(step=steps[1])).plain

    assert title(0, 1, 2) == "staged · Ascend · step 1 of 3"
    assert title(15, 16, 17) == "staged · Ascend · step 16 of 15-17"
