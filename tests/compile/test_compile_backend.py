"""The backend as a user meets it: its name, modes, options, passes, cache, log and results."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from compiling import (
    add_rows,
    allow_cpu,
    check,
    check_with_inductor,
    propagate,
    results_and_gradients,
    without_codegen,
)
from support import GPU, bf16, deterministic, each, f16, f32, stock_matvec, whole
from torch._dynamo.utils import counters
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.utils import fresh_cache
from torch.testing import assert_close

import fastpw
from fastpw._compile import HOOK, backend, graph_pass


@pytest.fixture(autouse=True)
def fresh_dynamo():
    yield
    torch.compiler.reset()


@pytest.fixture
def any_size(monkeypatch):
    allow_cpu(monkeypatch, any_size=True)


def scatter_inputs(device="cpu", dtype=f32, nodes=11, edges=70, width=24):
    out, x = (whole((n, width), dtype, -1, 1, device) for n in (nodes, edges))
    return out, torch.randint(nodes, (edges,), device=device), x


def run_python(code, **env):
    path = str(Path(fastpw.__file__).parents[1])
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONPATH": path} | env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_importing_fastpw_does_not_import_inductor():
    run_python("import sys, fastpw; assert 'torch._inductor' not in sys.modules")


def test_the_name_needs_no_import_and_torch_logs_shows_ours():
    code = """if True:
        import torch
        assert torch._dynamo.lookup_backend("fastpw").__name__ == "fastpw"
        from fastpw._compile.builder import log
        log.info("a rewrite")
    """
    assert "a rewrite" in run_python(code, TORCH_LOGS="fastpw")


def test_rewrites_are_logged(any_size, caplog):
    with caplog.at_level(logging.INFO, "fastpw"):
        check(add_rows, *scatter_inputs())
    assert "index_put (float32 [11, 24]) -> fastpw::_index_add_" in caplog.messages


@each(
    "settings",
    {"mode": {"mode": "reduce-overhead"}, "options": {"options": {"triton.cudagraphs": True}}},
)
def test_mode_and_options_reach_inductor(settings):
    seen = []
    with config.patch({HOOK: lambda graph: seen.append(config.triton.cudagraphs)}):
        check(add_rows, *scatter_inputs(), **settings)
    assert seen == [True]


def test_an_unknown_option_is_an_error():
    with pytest.raises(RuntimeError, match="Unexpected optimization option no_such"):
        torch.compile(add_rows, backend=backend, options={"no_such": 1})(*scatter_inputs())


def test_passes_of_the_user_run_too(any_size):
    seen = []

    def record(graph):
        seen.append("fastpw._index_add_" in str(graph))

    options = {HOOK: record, "post_grad_custom_pre_pass": record}
    check_with_inductor(add_rows, *scatter_inputs(), options=options)
    assert seen == [False, True]
    assert options[HOOK] is record


class NamedPass(CustomGraphPass):
    def __init__(self, name):
        self.name = name

    def __call__(self, graph):
        pass

    def uuid(self):
        return self.name


def test_the_cache_follows_our_source_and_the_users_pass(any_size, monkeypatch, tmp_path):
    def is_cached(**options):
        torch.compiler.reset()
        counters.clear()
        check_with_inductor(add_rows, *scatter_inputs(), options=options)
        return counters["inductor"]["fxgraph_cache_hit"] == 1

    with fresh_cache():
        assert [is_cached(), is_cached()] == [False, True]
        assert [is_cached(**{HOOK: NamedPass(name)}) for name in "aab"] == [False, True, False]
        assert not any(is_cached(**{HOOK: lambda graph: None}) for _ in range(2))
        (tmp_path / "rule.py").write_text("changed")
        monkeypatch.setattr(graph_pass, "SOURCES", (*graph_pass.SOURCES, str(tmp_path / "rule.py")))
        assert not is_cached()


def test_nothing_is_copied_around_our_ops(any_size):
    def fn(out, index, x, mat, vec):
        out.index_add_(0, index, x.T)
        return stock_matvec(mat.mT, vec)

    out, index, x = scatter_inputs()
    inputs = out, index, x.T.contiguous(), torch.randn(2, 1, 16, 9), torch.randn(2, 5, 16)
    (code,) = check_with_inductor(fn, *inputs)
    assert "fastpw._index_add_" in code
    assert "fastpw._contract" in code
    assert "empty_strided_cpu(" not in code


def test_bases_that_inductor_would_mishandle(any_size):
    def fn(sliced, updated, index, x):
        stored = x @ x.T
        own_source = stored.index_add(0, index, stored)[:11, :24]
        before_update = updated.index_add(0, index, x) + updated.mul_(2)
        return own_source + before_update + sliced.index_add(0, index, x)

    out, index, x = scatter_inputs(nodes=11)
    sliced, updated = (torch.cat([out + 1, out])[11:] for _ in range(2))
    expected = fn(sliced, updated.clone(), index, x)
    assert_close(torch.compile(fn, backend=backend)(sliced, updated, index, x), expected)


def test_a_graph_with_nothing_to_rewrite_is_unchanged(any_size):
    def fn(out, index, x):
        return out.index_put((index.view(7, 10),), x.view(7, 10, -1).relu(), accumulate=True)

    with without_codegen() as graphs:
        for name in (backend, "inductor"):
            torch.compile(fn, backend=name)(*scatter_inputs())
    assert graphs[0].code == graphs[1].code


def launched(fn, *inputs):
    return [line.split(":")[0] for line in fastpw.explain(fn, *inputs)]


def graph_inputs(dtype, nodes=20_000, edges=300_000, width=128):
    x, w = (whole(s, dtype, -1, 1).requires_grad_() for s in ((nodes, width), (edges, 1)))
    return x, *torch.randint(nodes, (2, edges), device=GPU), w


@pytest.mark.gpu
@each("dtype", [f32, bf16])
def test_gpu_scatter_in_place(dtype):
    def fn(out, index, x):
        out.scatter_add_(0, index[:, None].expand_as(x), x)
        return out.index_put_((index - len(out),), x, accumulate=True)

    out, index, x = scatter_inputs(GPU, dtype, 20_000, 300_000, 128)
    expected = fn(out.clone(), index, x)
    compiled = torch.compile(fn, backend=backend, fullgraph=True)
    assert_close((compiled(out, index, x), out), (expected, expected), rtol=0, atol=0)
    assert launched(compiled, out, index, x) == ["index_add"] * 2


@pytest.mark.gpu
def test_gpu_half_sums_do_not_stall():
    def fn(index, *terms):
        return [x.new_zeros(2, 3).index_add(0, index, x.relu()) for x in terms]

    terms = [torch.ones(4096, 3, dtype=dtype, device=GPU) for dtype in (f16, bf16)]
    index = torch.zeros(4096, dtype=torch.int64, device=GPU)
    for sums in torch.compile(fn, backend=backend)(index, *terms):
        assert sums.tolist() == [[4096] * 3, [0] * 3]


@pytest.mark.gpu
def test_gpu_deterministic_flag():
    out, index, x = scatter_inputs(GPU, f32, 50, 100_000, 4)
    x = torch.randn_like(x)
    compiled = torch.compile(lambda: out.index_add(0, index, x.sin()), backend=backend)
    with deterministic():
        assert torch.equal(compiled(), compiled())
        assert fastpw.explain(compiled) == ["index_add: scatter.fixed_point"]
        assert_close(compiled(), out.index_add(0, index, x.sin()), rtol=1e-3, atol=1e-3)


@pytest.mark.gpu
@each("dtype", [f32, bf16])
def test_gpu_message_passing(dtype):
    def fn(x, src, dst, w):
        return propagate(x, src, dst, w) + propagate(x, src, dst, w.abs())

    inputs = graph_inputs(dtype)
    compiled = torch.compile(fn, backend=backend, fullgraph=True)
    assert_close(*(results_and_gradients(f, inputs) for f in (compiled, fn)))
    launches = launched(results_and_gradients, compiled, inputs)
    assert set(launches) == {"IndexPlan", "index_sum", "matvec"}


@pytest.mark.gpu
def test_gpu_dynamic_sizes():
    compiled = torch.compile(propagate, backend=backend, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for sizes in [(20_000, 300_000, 128), (77, 1000, 5)]:
            inputs = [x.detach().clone() for x in graph_inputs(f32, *sizes)]
            assert_close(compiled(*inputs), propagate(*inputs))
            assert "index_sum" in launched(compiled, *inputs)


@pytest.mark.gpu
def test_gpu_cuda_graphs_follow_a_changed_index():
    counters.clear()
    compiled = torch.compile(propagate, backend=backend, mode="reduce-overhead")
    for _ in range(4):
        inputs = [x.detach() for x in graph_inputs(f32)]
        assert_close(compiled(*inputs), propagate(*inputs))
    assert not counters["inductor"]["cudagraph_skips"]


@pytest.mark.gpu
def test_gpu_products():
    def fn(turn, points, keys, queries, experts, choice, x):
        results = (
            stock_matvec(turn, points),
            stock_matvec(keys, queries),
            stock_matvec(experts[choice], x),
            points[..., None] @ points[..., None, :],
        )
        return torch.cat([result.flatten() for result in results])

    shapes = (4, 1, 3, 3), (4, 99, 3), (3, 1, 100, 32), (3, 4, 32), (9, 40, 64), (5, 64)
    *floats, x = (whole(shape, f32).requires_grad_() for shape in shapes)
    inputs = *floats, torch.tensor([8, -1, 0, 3, 3], device=GPU), x
    compiled = torch.compile(fn, backend=backend, fullgraph=True)
    assert_close(*(results_and_gradients(f, inputs) for f in (compiled, fn)))
    assert launched(compiled, *inputs) == ["matvec"] * 2


@pytest.mark.gpu
def test_gpu_attention_on_a_graph():
    nn = pytest.importorskip("torch_geometric.nn")
    layer = nn.GATConv(16, 32, heads=4, add_self_loops=False).to(GPU).double()
    x = torch.randn(10_000, 16, dtype=torch.float64, device=GPU, requires_grad=True)
    inputs = x, torch.randint(len(x), (2, 100_000), device=GPU)
    compiled = torch.compile(layer, backend=backend)
    # Inductor holds some constants in float32.
    results = [results_and_gradients(f, inputs) for f in (compiled, layer)]
    assert_close(*results, rtol=1e-5, atol=1e-5)
    assert {"index_sum", "matvec"} <= set(launched(results_and_gradients, compiled, inputs))
