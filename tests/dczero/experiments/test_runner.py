"""The runner, on cells that only note that they ran."""

import contextlib
import signal
import threading

import pytest

from dczero.experiments.runner import Cell, raise_failure, run_cells, survey
from dczero.runs.terminal import Diverged, Stopped
from envs import InputError


class Noted(Cell):
    in_process = False

    def __init__(self, name, ran, work=lambda: None):
        self.name, self.ran, self.work = name, ran, work

    def status(self):
        return "finished" if self.name in self.ran else "waiting"

    def run(self):
        self.work()
        self.ran.append(self.name)


class Needing(Noted):
    needs = ()


def test_a_cell_runs_after_those_that_it_needs_and_not_if_one_fails(tmp_path):
    ran = []
    cells = [Needing("a", ran), Needing("b", ran), Noted("c", ran), Noted("d", ran, lambda: fail(OSError()))]
    cells[0].needs, cells[1].needs = cells[2:3], cells[2:]
    run_cells(states := survey(cells), tmp_path)
    assert ran == ["c", "a"] and [each.status for each in states] == [
        "finished",
        "waiting",
        "finished",
        "failed",
    ]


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
    cells[1].in_process = True
    with pytest.raises(Stopped) as stop:
        run_cells(survey(cells), tmp_path)
    assert (ran, stop.value.signal_number, signal.getsignal(number)) == (["a"], number, handler)


def test_a_signal_that_a_cell_swallows_stops_those_after_it(tmp_path):
    def swallow():
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)

    ran = []
    cells = [Noted("a", ran, swallow), Noted("b", ran)]
    cells[0].in_process = True
    with pytest.raises(Stopped):
        run_cells(survey(cells), tmp_path)
    assert ran == ["a"]


def test_a_cell_in_another_process_is_told_to_stop(tmp_path):
    ran, told = [], threading.Event()
    cells = [Noted("a", ran, lambda: (signal.raise_signal(signal.SIGTERM), told.wait(30))), Noted("b", ran)]
    cells[0].stop = told.set
    with pytest.raises(Stopped):
        run_cells(survey(cells), tmp_path)
    assert told.is_set() and "b" not in ran
