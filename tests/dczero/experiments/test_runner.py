"""The runner, on cells that only note that they ran."""

import contextlib
import signal
import threading

import pytest

from dczero.experiments.runner import Cell, raise_failure, run_cells, survey
from dczero.runs.terminal import Diverged, Stopped
from envs import InputError


class Noted(Cell):
    def __init__(self, name, ran, work=lambda: None):
        self.name, self.ran, self.work = name, ran, work

    def status(self):
        return "finished" if self.name in self.ran else "waiting"

    def run(self):
        self.work()
        self.ran.append(self.name)


def test_a_cell_that_is_not_ready_is_left_waiting(tmp_path):
    ran = []
    cells = [Noted(name, ran) for name in "abc"]
    cells[1].is_ready = lambda: "a" in ran
    cells[2].is_ready = lambda: "z" in ran
    run_cells(states := survey(cells), tmp_path)
    assert ran == ["a", "b"] and states[2].status == "waiting"


def test_as_many_cells_run_at_once_as_there_are_threads(tmp_path):
    ran, running, most = [], set(), []
    pair = threading.Barrier(2, timeout=30)

    def meet():
        running.add(threading.get_ident())
        pair.wait()
        most.append(len(running))

    run_cells(survey([Noted(name, ran, meet) for name in "abcd"]), tmp_path, threads=2)
    assert sorted(ran) == list("abcd") and max(most) == 2


def fail(error):
    raise error


@pytest.mark.parametrize("kind", [InputError, Diverged])
def test_a_failure_stops_nothing_and_keeps_its_kind(tmp_path, kind):
    ran = []
    states = survey([Noted("a/b", ran, lambda: fail(kind("the cause"))), Noted("c", ran)])
    run_cells(states, tmp_path)
    assert ran == ["c"] and [state.status for state in states] == ["failed", "finished"]
    with pytest.raises(kind, match="a/b: the cause"):
        raise_failure(states)


def test_a_cell_that_another_process_finished_meanwhile_does_not_run_again(tmp_path):
    ran = []
    run_cells(survey([Noted("a", ran, lambda: ran.append("b")), Noted("b", ran)]), tmp_path)
    assert ran == ["b", "a"] and not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_cell_and_those_after_it(tmp_path, number):
    ran, handler = [], signal.getsignal(number)
    cells = [Noted("a", ran), Noted("b", ran, lambda: signal.raise_signal(number)), Noted("c", ran)]
    with pytest.raises(Stopped) as stop:
        run_cells(survey(cells), tmp_path)
    assert (ran, stop.value.signal_number, signal.getsignal(number)) == (["a"], number, handler)


def test_a_signal_that_a_cell_swallows_stops_those_after_it(tmp_path):
    def swallow():
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)

    ran = []
    cells = [Noted("a", ran, swallow), Noted("b", ran)]
    with pytest.raises(Stopped):
        run_cells(survey(cells), tmp_path)
    assert ran == ["a"]


def test_a_cell_in_another_process_is_told_to_stop(tmp_path):
    ran, told = [], threading.Event()
    cells = [Noted("a", ran, lambda: (signal.raise_signal(signal.SIGTERM), told.wait(30))), Noted("b", ran)]
    cells[0].stop = told.set
    with pytest.raises(Stopped):
        run_cells(survey(cells), tmp_path, threads=1)
    assert told.is_set() and "b" not in ran
