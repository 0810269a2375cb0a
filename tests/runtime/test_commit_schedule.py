"""When commits are due."""

from types import SimpleNamespace

from driftwake.runtime.commit_schedule import CommitSchedule


def commit_times(steps, commit_seconds, records=0):
    """When commits begin, in milliseconds. A step is a poll, whether it had time, and the work that follows it."""
    now, times = 0.0, []
    schedule = CommitSchedule(SimpleNamespace(monotonic=lambda: now))
    for had_time, seconds in steps:
        schedule.polled(had_time)
        now += seconds
        schedule.processed(records)
        if schedule.is_due():
            times.append(round(now * 1000))
            now += commit_seconds
            schedule.committed(commit_seconds)
    return times


def test_the_records_that_came_during_a_long_fit_are_committed_soon_after_it():
    assert commit_times([(True, 0.2), *[(False, 0.03)] * 3], commit_seconds=0.02) == [200, 280]


def test_a_worker_that_stays_behind_spends_a_twentieth_of_its_time_on_commits():
    *_, before, last = commit_times([(False, 0.01)] * 500, commit_seconds=0.04, records=100)
    assert 20 * 40 <= last - before < 900


def test_it_does_not_let_many_records_gather_in_memory():
    *_, before, last = commit_times([(False, 0.01)] * 500, commit_seconds=0.04, records=600)
    assert last - before == 12_000 // 600 * 10 + 40


def test_it_commits_promptly_again_once_it_has_caught_up():
    *_, before, last = commit_times([(False, 0.01)] * 200 + [(True, 0.01)] * 30, commit_seconds=0.04)
    assert last - before <= 110
