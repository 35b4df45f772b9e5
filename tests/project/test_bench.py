"""The benchmark's cases, checks, floors and reports, with nothing timed."""

import contextlib
import dataclasses
import functools
import re

import pytest
import torch

import fastpw
from bench import __main__ as cli
from bench import crossovers, measure, report
from bench.case import Expected, Patched
from bench.check import first_mismatch, is_half, mismatch, roughly
from bench.floor import footprint
from bench.inputs import Inputs, bf16, f32
from bench.ops import fused, index_add, matvec, pow, reduce, remainder, segments, solve
from bench.results import ProgramRow, Results, Row, SmallRow, Timing
from bench.small import SMALL_CALLS, disagreement
from bench.suites import SUITES, select
from bench.variants import forced, shifted
from fastpw._tuning import settings

TINY = 1e-4
TABLES = select(SUITES)


def build(case, scale=TINY):
    return case.build(Inputs("cpu", scale))


def in_float32(fn):
    """`fn` with the accuracy that our kernels promise for half, and ATen on a CPU does not."""

    def wrapped(*args):
        result = fn(*(x.float() if is_half(x.dtype) else x for x in args))
        dtype = functools.reduce(torch.promote_types, (x.dtype for x in args))
        return result.to(dtype) if result.is_floating_point() else result

    return wrapped


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.title)
def test_both_spellings_of_every_case_pass_its_check(table):
    assert len({case.name for case in table.cases}) == len(table.cases)
    for case in table.cases:
        for fn in (case.ours, case.stock):
            args = build(case)
            sums = not table.name.startswith(("pow", "remainder"))
            widen = (
                sums and is_half(args[0].dtype) and not re.search(" a gather|row gather", case.name)
            )
            subject = dataclasses.replace(case, ours=in_float32(fn) if widen else fn)
            problem, moved = measure.verify(subject, args)
            assert problem is None, f"{case.name}: {problem}"
            assert moved > 0
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "table", select(["published", "layouts", "backward"]), ids=lambda table: table.title
)
def test_the_timed_cases_are_right_on_the_gpu(table):
    problems = {
        case.name: measure.verify(case, case.build(Inputs("cuda", 0.01)))[0] for case in table.cases
    }
    assert not {name: problem for name, problem in problems.items() if problem}


def test_a_case_forces_its_kernel_and_settings_only_while_it_runs():
    def state():
        kernel = torch.ops.fastpw._scatter_kernel(f32, 1, 100, 3, 10, False)
        return kernel, settings()["l2_bytes"]

    case, before = forced("index_add: scatter.sorted", pow.flat(f32, 3), l2_bytes=7), state()
    with case.mode():
        assert state() == ("scatter.sorted", 7)
    assert state() == before
    assert before[0] == "scatter.atomic"


def test_a_launch_is_matched_whole_or_by_its_op():
    def ran(launch):
        return forced(launch, pow.flat(f32, 3)).ran(["index_add: scatter.sorted"])

    assert ran("index_add: scatter.sorted") and ran("index_add:")
    assert not any(map(ran, ["index_add: scatter.sort", "index_sum: scatter.sorted", "index:"]))


def test_a_shifted_view_ends_its_allocation():
    view = torch.arange(12.0).view(3, 4).T
    moved = shifted(view)
    assert torch.equal(moved, view)
    assert (moved.stride(), moved.storage_offset()) == (view.stride(), 1)
    assert moved.untyped_storage().nbytes() == 13 * 4


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.title)
@pytest.mark.parametrize("damage", [lambda x: x * 1.5 + 1, lambda x: x * float("nan")])
def test_a_damaged_result_is_caught(table, damage):
    case = table.cases[0]
    args = build(case)
    expected = case.expect(case, args)
    *first, last = (want.value.to(want.dtype) for want in expected)
    assert first_mismatch((*first, last), expected) is None
    assert first_mismatch((*first, damage(last).to(last.dtype)), expected)


def test_a_half_sum_that_rounds_at_every_add_is_caught():
    def one_by_one(out, index, source):
        for row, values in zip(index.tolist(), source, strict=True):
            out[row] += values
        return out

    case = dataclasses.replace(index_add.rows(bf16, 4000, 16, 2), ours=one_by_one)
    assert measure.verify(case, build(case, 1))[0]


def test_exact_results_are_compared_by_bits_shape_and_dtype():
    want = Expected(torch.zeros(2), f32)
    assert mismatch(torch.zeros(2), want) is None
    assert "element 1 is -0.0" in mismatch(torch.tensor([0.0, -0.0]), want)
    assert mismatch(torch.zeros(1), want)
    assert mismatch(torch.zeros(2, dtype=torch.int32), want)


@pytest.mark.parametrize("expect", [lambda x: Expected(x, f32), lambda x: roughly(x, f32)])
def test_special_values_have_to_match_and_hide_no_other_error(expect):
    value = torch.tensor([torch.nan, torch.inf, 1.0])
    assert mismatch(torch.tensor([-torch.nan, torch.inf, 1.0]), expect(value)) is None
    for position in range(3):
        assert mismatch(value.index_fill(0, torch.tensor(position), 2), expect(value))


def test_a_patched_spelling_is_patched_for_its_backward_pass_too(monkeypatch):
    events = []

    @contextlib.contextmanager
    def patch():
        yield
        events.append("unpatched")

    def stock(x):
        x.register_hook(lambda grad: events.append("backward"))
        return x * 2

    monkeypatch.setattr(fastpw, "patch", patch)
    case = pow.BACKWARD[0]
    case.run(Patched(stock), build(case))
    assert events == ["backward", "unpatched"]


@pytest.mark.parametrize("call", SMALL_CALLS, ids=lambda call: call.name)
def test_small_calls_agree_with_stock(call):
    assert disagreement(call.spellings("cpu")) is None


@pytest.mark.parametrize(
    "case",
    [fused.PUBLISHED[0], fused.BACKWARD[0], *(case for case in segments.LAYOUTS if case.prepared)],
    ids=lambda case: case.name,
)
def test_prepared_spellings_give_the_same_result(case):
    args = build(case)
    for prepare in case.prepared.values():
        assert first_mismatch(case.run(prepare(args), args), case.expect(case, args)) is None


def test_a_stock_spelling_may_round_as_stock_does_but_not_be_wrong():
    case = fused.messages(bf16)
    expected = case.expect(case, build(case))

    def problem(fn):
        return measure.verify_stock_spelling(case, "patched", fn, lambda: build(case), expected)

    assert problem(case.stock) is None
    assert problem(lambda *args: case.stock(*args) * 1.2)
    assert problem(lambda *args: case.stock(*args) * float("nan"))


def test_the_published_tables_are_whole():
    sizes = {table.name: len(table.cases) for table in select(["published"])}
    assert sizes == {
        "pow": 19,
        "remainder": 13,
        "cross": 8,
        "index_add": 25,
        "matvec": 26,
        "fused": 8,
        "reduce": 18,
        "matmul": 18,
        "short": 15,
        "solve": 6,
        "index": 10,
        "cliff": 15,
    }


def test_the_filter_sees_the_table_and_the_case():
    (table,) = select(["published"], "^cross f64")
    assert [case.name for case in table.cases] == ["f64 [16M,3]"]


@pytest.mark.parametrize(
    ("view", "elements"),
    [
        (lambda x: x, 6400),
        (lambda x: x.T, 6400),
        (lambda x: x[:, :32], 3200),  # gaps of whole sectors are skipped
        (lambda x: x[:, ::2], 6399),  # smaller ones are not
        (lambda x: x[:1].expand(100, 64), 64),
        (lambda x: x.flatten().unfold(0, 16, 4), 6400),
        (lambda x: x[:0], 0),
    ],
)
def test_footprint(view, elements):
    assert footprint(view(torch.empty(100, 64))) == 4 * elements


@pytest.mark.parametrize(
    ("case", "scale", "moved"),
    [
        (pow.flat(f32, 3), 2**-16, 2 * 4096),
        (pow.BACKWARD[0], 2**-16, 5 * 4096),
        (remainder.BACKWARD[0], 2**-16, 7 * 4096),
        (matvec.batched(f32, 10, 2, 3), 1, 10 * 4 * (6 + 3 + 2)),
        (index_add.rows(f32, 10, 4, 1000, "unique"), 1, 10 * (8 + 3 * 16)),
        (reduce.pooled("amax", f32, 10, 4, 3, gradient=True), 1, 10 * (8 + 2 * 16) + 3 * 2 * 16),
        (reduce.embedding(f32, 3, 4, 10, "random"), 1, 10 * (8 + 2 * 16) + 3 * 2 * 16),
        (index_add.row_gather(index_add.rows(f32, 10, 4, 1000, "unique")), 1, 10 * (8 + 2 * 16)),
    ],
)
def test_floor(case, scale, moved):
    assert measure.verify(case, build(case, scale))[1] == moved


@pytest.fixture
def results():
    rows = [
        Row("a", 10, {"ours": 10, "eager": 80, "compile": 20}, {"ours": 0}, ["pow: flat"]),
        Row("b", 10, {"ours": 40, "eager": 20, "compile": 80}),
        Row("wrong", 10, {"ours": 1, "eager": 1000}, failure="3 of 9 elements are off"),
        Row("raised", failure="ours: RuntimeError: no"),
    ]
    small = [SmallRow("tiny", {"stock": 9.5, "fastpw": 7.0}, {"ours": 2.0})]
    sides = {"eager": Timing(40, 0.9), "patched": Timing(20, 0.8, error=1e-6, allowed=1e-3)}
    programs = [ProgramRow("gcn", "messages", sides, {"mm": 0.5})]
    return Results({"GPU": "made up"}, {"published/pow": rows}, small, programs, {"mm": rows[:1]})


def test_the_summary_leaves_failed_rows_out(results):
    line = ["published/pow", "4", "2.00", "1.00", "2.00", "4.00", "1", "2"]
    assert report.summary_grid(results.tables)[1] == line


def test_markdown(results):
    text = report.markdown(results)
    assert "| `a` | 10.0 | 10.0 | 80.0 | 20.0 | 8.00 | 1.00 | 0 | - | flat |" in text
    assert "| `tiny` | 9.5 | 7.0 | 2.0 |" in text
    assert "published/pow wrong: 3 of 9 elements are off" in text


def test_the_summary_compares_each_interface_with_the_one_it_replaces():
    rows = [Row("a", 1, {"eager": 8, "patched": 1}), Row("b", 1, {"eager": 1, "patched": 2})]
    summary = dict(zip(*report.summary_grid({"table": rows}), strict=True))
    assert (summary["eager/patched"], summary["patched slower"]) == ("2.00", "1")
    assert report.patched_grid({"table": rows, "other": []})[1:] == [["table", "2.00", "0.50", "b"]]


def test_json_round_trip(results, tmp_path):
    results.save(tmp_path / "results.json")
    assert Results.load(tmp_path / "results.json") == results


def test_chart(results, tmp_path):
    pytest.importorskip("matplotlib")
    cli.publish(results, tmp_path)
    for name in ("results.png", "headline.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def command(monkeypatch, tmp_path):
    """The command line on the CPU, with made-up times."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(cli, "environment", lambda scale: {})
    monkeypatch.setattr(cli, "gpu_is_usable", lambda: True)
    monkeypatch.setattr(cli, "publish", lambda *args: None)
    monkeypatch.setattr(measure, "Inputs", lambda device, scale: Inputs("cpu", scale))
    monkeypatch.setattr(measure, "capture_stream", contextlib.nullcontext)
    monkeypatch.setattr(measure, "copy_rate", lambda: 1.0)
    monkeypatch.setattr(measure, "device_us", lambda call, budget_us: 1.0)
    monkeypatch.setattr(measure, "queued_us", lambda call, budget_us: 2.0)
    monkeypatch.setattr(measure, "extra_mb", lambda call: 0.0)

    def run(cases, *options):
        monkeypatch.setitem(SUITES, "published", {"pow": cases})
        fixed = ["--suite=published", "--no-compile", f"--scale={TINY}", f"--out={tmp_path}"]
        status = cli.main([*fixed, *options])
        return status, Results.load(tmp_path / "results.json").tables["published/pow"]

    return run


def test_a_failing_row_fails_the_run_but_does_not_stop_it(command):
    good = pow.flat(f32, 3)
    wrong = dataclasses.replace(good, name="wrong", ours=torch.square)
    raising = dataclasses.replace(good, name="raising", ours=torch.mv)
    assert command([good])[0] == 0
    status, rows = command([wrong, raising, good])
    assert status == 1
    assert [bool(row.failure) for row in rows] == [True, True, False]
    assert rows[2].us == {"ours": 1.0, "eager": 1.0, "patched": 1.0}


def test_a_call_that_cannot_be_captured_is_queued_on_every_side(command):
    status, (row,) = command([solve.inv(f32, 10, 3)])
    assert (status, row.us) == (0, {"ours": 2.0, "eager": 2.0, "patched": 2.0})


def test_a_run_goes_on_from_where_a_kernel_faulted(command, monkeypatch):
    good = pow.flat(f32, 3)
    cases = [dataclasses.replace(good, name="faulting", ours=torch.mv), good]
    monkeypatch.setattr(cli, "gpu_is_usable", lambda: False)
    restarts = []
    monkeypatch.setattr(cli.os, "execv", lambda program, argv: restarts.append(argv[-2:]))
    assert len(command(cases)[1]) == 1
    assert restarts == [["--resume", "--restarts=1"]]
    status, rows = command(cases, *restarts[0])
    assert status == 1
    assert [row.name for row in rows] == ["faulting", good.name]


def test_without_a_gpu_the_command_says_so(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert cli.main([]) == 2
    assert "needs a CUDA GPU" in capsys.readouterr().err


@pytest.mark.parametrize("sweep", crossovers.SWEEPS, ids=lambda sweep: sweep.setting)
def test_a_sweep_spans_its_setting_with_cases_that_run(sweep):
    assert sweep.values[0] < settings()[sweep.setting] < sweep.values[-1]
    case = sweep.case(sweep.values[0])
    assert measure.verify(case, build(case))[0] is None


def test_crossings():
    assert crossovers.crossings([10, 20, 40], [0.5, 0.75, 1.25]) == [30]
    assert crossovers.crossings([10, 20, 40], [1.5, 0.5, 1.5]) == [15, 30]
    assert crossovers.crossings([10, 20], [0.5, 0.9]) == []


@pytest.mark.parametrize(
    ("below", "verdict", "status"),
    [
        ([1, 1, 1, 3, 3, 3], "they cross at 5", 0),
        ([3] * 6, "cublas wins throughout", 0),
        ([1, 1, 1, 3, 3, None], "FAILED", 1),
    ],
)
def test_the_crossover_command(monkeypatch, capsys, below, verdict, status):
    times = iter([*below, *[2] * 6])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(crossovers, "time_rival", lambda case, rival: next(times))
    assert crossovers.main(["matmul_unstaged_reuse"]) == status
    value = settings()["matmul_unstaged_reuse"]
    assert f"matmul_unstaged_reuse is {value:.3g}; {verdict}" in capsys.readouterr().out
