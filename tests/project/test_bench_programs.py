"""The benchmark's whole programs, on the CPU at tiny sizes."""

import collections
import functools

import pytest
import torch

import fastpw
from bench import __main__ as cli
from bench import report
from bench.programs import COMPILED_GROUP, PROGRAMS, Program, measure, select_programs
from bench.programs.agreement import Reference
from bench.programs.report import program_grids
from bench.programs.step import Function
from bench.results import ProgramRow, Results, Timing

TINY = 1e-4


def build(name):
    try:
        return PROGRAMS[name].build("cpu", TINY)
    except ModuleNotFoundError as error:
        pytest.skip(f"no {error.name}")


def names(pattern, **options):
    return [program.name for program in select_programs(pattern, **options)]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_program_takes_a_step(name):
    step = build(name)
    for answer in step.answers(step.forward, as_timed=True):
        assert answer.isfinite().all() and answer.any()


@pytest.mark.parametrize("name", ["gcn_cached", "molecule_gine", "splat", "gcn_index_sum"])
def test_a_step_repeats_and_a_wrong_answer_is_caught(name):
    step = build(name)
    reference = Reference(step)
    step.run_batches(step.forward)
    *first, last = step.answers(step.rewritten or step.forward)

    def agrees(last):
        return reference.judged(Timing(1, 1), [*first, last]).agrees

    assert agrees(last)
    assert not agrees(last * 1.01) and not agrees(last * torch.nan)


@pytest.mark.parametrize("name", ["gin", "lennard_jones"])
def test_a_compiled_step_agrees(name):
    step = build(name)
    answers = step.answers(step.compiled("eager"), as_timed=True)
    assert Reference(step, as_timed=True).judged(Timing(1, 1), answers).agrees


def test_the_groups_are_whole():
    assert collections.Counter(program.group for program in select_programs()) == {
        "messages": 10,
        "other graphs": 11,
        "geometry": 11,
        "force fields": 2,
        "small": 5,
        "further": 8,
    }


def test_the_filter_sees_the_group_and_the_name():
    assert names("^programs force fields") == ["painn_train", "mace_train"]
    assert names("messages gat") == ["gat", "gatv2"]
    assert names("compiled") == []
    assert sorted(names("compiled", compiling=True)) == sorted(COMPILED_GROUP)


@pytest.fixture
def command(monkeypatch, tmp_path):
    """The command line on the CPU. Gives its status and rows."""
    for name, value in {
        "is_available": True,
        "synchronize": None,
        "reset_peak_memory_stats": None,
        "memory_allocated": 1e9,
        "max_memory_allocated": 3e9,
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(measure, "BUDGET_S", 0)
    monkeypatch.setattr(cli, "environment", lambda scale: {})
    monkeypatch.setattr(cli, "dominant_ops", lambda step: {"bmm": 1.0})
    monkeypatch.setattr(
        cli, "measure_program", functools.partial(measure.measure_program, device="cpu")
    )

    def run(*options):
        status = cli.main([*options, "--suite=programs", f"--scale={TINY}", f"--out={tmp_path}"])
        return status, Results.load(tmp_path / "results.json").programs

    return run


def test_a_program_is_timed_checked_and_profiled(command):
    status, (row,) = command("splat")
    assert (status, list(row.sides), row.dominant) == (0, ["eager", "patched"], {"bmm": 1.0})
    assert row.sides["patched"].ms > 0
    assert row.sides["patched"].peak_gb == 2


def test_programs_are_compiled_only_if_asked(command, monkeypatch):
    asked = []
    monkeypatch.setattr(cli, "add_compiled", lambda rows, scale, names: asked.append(names))
    command("splat")
    command("splat", "--interfaces=backend")
    assert asked == [["backend"]]


def test_a_program_that_disagrees_fails_the_run(command, monkeypatch):
    def forward(x):
        return (x + bool(fastpw._patch._active),)

    step = Function(forward, [torch.ones(1)], trains=False)
    monkeypatch.setattr(Program, "build", lambda *args: step)
    status, (row,) = command("splat")
    assert status == 1
    assert row.failure.startswith("patched: relative error 1.00e+00")


def test_a_program_without_its_package_is_skipped(command, monkeypatch):
    monkeypatch.setattr(Program, "build", lambda *args: __import__("not_installed"))
    status, (row,) = command("splat")
    assert (status, row.skipped, row.failure) == (0, "no not_installed", None)


def test_the_report():
    def row(name, ms, error=0):
        sides = {"eager": Timing(40, 8), "patched": Timing(ms, 2, error=error, allowed=1e-3)}
        return ProgramRow(name, "messages", sides, {"mm": 0.5})

    rows = [row("gcn", 20), row("gatv2", 5), row("wrong", 1, error=1)]
    rows[1].sides |= {"compile": Timing(15, 4, 20), "backend": Timing(10, 2, 21)}
    rows.append(ProgramRow("absent", "further", skipped="no e3nn"))
    means = program_grids(rows)["programs, geometric means"]
    assert means[1] == ["messages", "patched against eager", "2 of 3", "4.00", "2.00", "0.25", "-"]
    assert means[-1] == [
        "compiled",
        "backend against compile",
        "1 of 1",
        "1.50",
        "1.50",
        "0.50",
        "1.05",
    ]
    text = report.markdown(Results({}, programs=rows))
    assert "| `gcn` | messages | 40.00 | 20.00 | 2.00 | 8.00 | 2.00 | 0e+00 | yes |" in text
    assert "| 1e+00 | NO |" in text
    assert "| `gcn` | mm 50% |" in text
    assert "| `absent` | no e3nn |" in text
