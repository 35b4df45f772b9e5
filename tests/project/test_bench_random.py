"""The benchmark's random calls, on the CPU at small sizes."""

import collections
import dataclasses
import functools

import pytest
import torch

import fastpw
from bench import __main__ as cli
from bench import random_calls, report
from bench.inputs import Inputs, bf16
from bench.random_calls import FAMILIES, measure, random_call, select_calls
from bench.random_calls.dice import MOST_ELEMENTS, Dice
from bench.random_calls.operands import summands, values
from bench.random_calls.report import random_grids
from bench.results import Results, Row

SMALL = 5000

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")


def build(call):
    return call.case.build(Inputs("cpu", seed=call.seed))


@pytest.fixture
def untimed(monkeypatch):
    monkeypatch.setattr(measure, "cold_us", lambda call, head_start: 10.0)
    monkeypatch.setattr(measure, "queued_us", lambda call, budget_us: 11.0)


@pytest.mark.parametrize("first", range(len(FAMILIES)), ids=list(FAMILIES))
def test_a_family_runs_and_agrees_with_itself(first, untimed):
    for seed in range(first, 15 * len(FAMILIES), len(FAMILIES)):
        row = measure.measure_call(random_call(seed, SMALL), "cpu")
        assert row.failure is None, row.name


def test_a_seed_decides_the_calls_and_their_values():
    def names(**options):
        return [call.name for call in select_calls(**options)]

    assert names(scale=0.1) == names(scale=0.2)[:300]
    assert not set(names(scale=0.1)) & set(names(scale=0.1, sweep=1))
    for seed in range(len(FAMILIES)):
        first, again = (build(random_call(seed, SMALL)) for _ in range(2))
        torch.testing.assert_close(first, again, rtol=0, atol=0, equal_nan=True)


def test_the_filter_sees_the_family_and_the_name():
    assert [call.seed for call in select_calls("seed 123$", 0.1)] == [123]
    assert {call.family for call in select_calls("^random cat ", 0.1)} == {"cat"}


def test_the_largest_sizes_are_the_rarest():
    sizes = [Dice(seed).elements for seed in range(3000)]
    decades = collections.Counter(len(str(size)) for size in sizes)
    assert min(sizes) >= 1000 and max(sizes) <= MOST_ELEMENTS
    assert 0.4 < decades[8] / decades[5] < 0.75


def test_a_name_gives_the_layout():
    for seed in range(100):
        operand = values(Dice(seed), bf16, (3, 4, 5))
        x = operand.draw(Inputs("cpu"))
        strides = "" if x.is_contiguous() else f" strides {list(x.stride())}".replace(", ", ",")
        offset = f" offset {x.storage_offset()}" if x.storage_offset() else ""
        assert operand.text == f"bf16 [3,4,5]{strides}{offset}"


def test_half_summands_never_stall():
    x = summands(Dice(0), bf16, (100_000, 8), 100_000).draw(Inputs("cpu"))
    assert 0 < x.double().cumsum(0).abs().max() < 256


@pytest.mark.parametrize("family", ["pow_scalar", "index_add", "index_select", "bmm"])
def test_a_wrong_result_is_caught(family, untimed):
    call = random_call(list(FAMILIES).index(family), SMALL)

    def wrong_under_the_patch(*args):
        return call.case.stock(*args) * (2 if fastpw._patch._active else 1)

    case = dataclasses.replace(call.case, stock=wrong_under_the_patch)
    assert measure.measure_call(dataclasses.replace(call, case=case), "cpu").failure


def test_only_a_call_that_looks_slower_is_timed_again(monkeypatch, untimed):
    call = random_call(0, SMALL)
    assert measure.measure_call(call, "cpu").us == {"eager": 10, "patched": 10}
    monkeypatch.setattr(measure, "cold_us", lambda *args: 20.0 if fastpw._patch._active else 10.0)
    assert measure.measure_call(call, "cpu").us == {"eager": 11, "patched": 11}


def test_the_report():
    def row(name, eager, patched, kernels=("mm: staged",), failure=None):
        return Row(name, None, {"eager": eager, "patched": patched}, {}, list(kernels), failure)

    rows = [
        row("noise", 2, 4),
        row("slower", 40, 50),
        row("much slower", 10, 20),
        row("left", 5, 5, ()),
        row("wrong", 100, 1, failure="off"),
        Row("raised", failure="eager: no"),
    ]
    worst, summary = random_grids({"mm": rows}, 3).values()
    assert [line[0] for line in worst[1:]] == ["much slower", "slower", "noise"]
    assert summary[-1] == ["all", "6", "75%", "0.67", "0.58", "2", "1", "2"]
    text = report.markdown(Results({}, random={"mm": rows}))
    assert "| `much slower` | 10.0 | 20.0 | 2.00 | staged |" in text
    assert "random mm wrong: off" in text


def test_the_command_saves_every_row(monkeypatch, tmp_path, capsys, untimed):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(cli, "environment", lambda scale: {})
    monkeypatch.setattr(cli, "measure_call", functools.partial(measure.measure_call, device="cpu"))
    monkeypatch.setattr(random_calls, "random_call", lambda seed: random_call(seed, SMALL))
    assert cli.main(["--suite=random", "--scale=0.02", "--seed=3", f"--out={tmp_path}"]) == 0
    assert sum(map(len, Results.load(tmp_path / "results.json").random.values())) == 60
    assert "\nall|60|0%|1.00|-|0|0|0\n" in capsys.readouterr().out
