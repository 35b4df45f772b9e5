"""Turning the patch on and off, and what it counts."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from checks import assert_equal
from spellings import FAMILIES, SPELLINGS, family_of, launched, patched, taken
from support import GPU, each, f32, whole

import fastpw

gpu = pytest.mark.gpu


def dispatch_table():
    """Every ATen op's registrations, and for the ops we override, what each key resolves to."""
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    return {
        name: (
            torch._C._dispatch_dump(name),
            family_of(name) and torch._C._dispatch_dump_table(name),
        )
        for name in names
    }


@pytest.fixture
def overridden():
    """Gives the ops whose entries differ from those at the start of the test."""
    before = dispatch_table()
    yield lambda: {name for name, entry in dispatch_table().items() if entry != before[name]}
    fastpw.unpatch()


def families(names):
    return set(map(family_of, names)) - {None}


def test_unpatch_restores_the_dispatch_table(overridden):
    for _ in range(2):
        fastpw.patch()
        assert families(overridden()) == set(FAMILIES)
        fastpw.unpatch()
        assert overridden() == set()


def test_an_exception_ends_the_patch(overridden):
    with pytest.raises(ZeroDivisionError), fastpw.patch():
        assert overridden()
        raise ZeroDivisionError
    assert overridden() == set()


def test_ops_selects_what_is_overridden(overridden):
    for ops in [*FAMILIES, ["pow", "matvec"], ("cross", "cross"), []]:
        with fastpw.patch(ops):
            assert families(overridden()) == ({ops} if isinstance(ops, str) else set(ops))
    assert overridden() == set()


def test_leaving_a_patch_undoes_only_that_one(overridden):
    with fastpw.patch(["pow", "cross"]):
        with fastpw.patch(["pow", "matvec"]):
            assert families(overridden()) == {"pow", "cross", "matvec"}
        assert families(overridden()) == {"pow", "cross"}
    assert overridden() == set()


def test_patches_may_end_in_any_order(overridden):
    first, second = fastpw.patch(["pow", "cross"]), fastpw.patch(["pow", "matvec"])
    with second:
        with first:
            pass
        assert families(overridden()) == {"pow", "matvec"}
    assert overridden() == set()


def test_unpatch_undoes_every_patch(overridden):
    fastpw.unpatch()  # with nothing to undo
    fastpw.patch()
    with fastpw.patch("pow"):
        fastpw.unpatch()
        assert overridden() == set()
        fastpw.patch("pow")
    assert families(overridden()) == {"pow"}, "a patch that had ended undid a later one"


def test_a_patch_outlives_its_handle(overridden):
    handle = fastpw.patch("cross")
    del handle
    assert families(overridden()) == {"cross"}


def test_an_unknown_name_lists_the_known_ones_and_patches_nothing(overridden):
    with pytest.raises(ValueError, match="softmax") as caught:
        fastpw.patch(["pow", "softmax"])
    assert [name for name in FAMILIES if name not in str(caught.value)] == []
    assert overridden() == set()


ONE_OF_EACH = [
    SPELLINGS[name]
    for name in [
        "pow-scalar",
        "remainder-scalar",
        "cross-linalg",
        "index_add-scatter",
        "index_select-subscript",
        "matvec-matmul_column",
    ]
]


@gpu
@each("family", [spelling.family for spelling in ONE_OF_EACH])
def test_only_the_chosen_ops_run_and_only_while_patched(family):
    calls = [(spelling.fn, spelling.inputs()) for spelling in ONE_OF_EACH]

    def run_all():
        return launched(fastpw.explain(lambda: [fn(*inputs) for fn, inputs in calls]))

    with patched(family):
        assert run_all() == taken() == {family}
    assert run_all() == set()


@gpu
def test_stats():
    x, index = whole((8, 8), f32), torch.arange(8, device=GPU)
    large = whole((64, 64), f32)
    with patched(), fastpw.patch():
        assert fastpw.stats() == {}
        for _ in range(3):
            x.pow(3)
        x.remainder(2)
        x.clone().scatter_add_(0, index[:, None].expand(8, 8), x)
        x.clone().index_put_((index,), x, accumulate=True)
        large.mm(large)
        large.mm(large)
        x.mm(x)
    x.pow(3)
    stats = fastpw.stats()
    assert {name: (c.taken, list(c.left.values())) for name, c in stats.items()} == {
        "aten::pow.Tensor_Scalar": (3, []),
        "aten::remainder.Tensor": (1, []),
        "aten::scatter_add_": (1, []),
        "aten::_index_put_impl_": (1, []),
        "aten::mm": (1, [2]),
        "aten::copy_": (0, [2]),
    }
    assert fastpw.stats(reset=True) == stats
    assert fastpw.stats() == {}


@gpu
@pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel")
def test_an_earlier_override_gets_what_we_leave():
    x = torch.ones(64, 64, device=GPU)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("mm", lambda a, b: a.new_full((len(a), b.size(1)), -1), "CUDA")
        with fastpw.patch():
            assert (x.mm(x)[0, 0], x.mm(x[:, :1])[0, 0]) == (-1, 64)
        assert x.mm(x[:, :1])[0, 0] == -1
    with fastpw.patch():
        assert x.mm(x)[0, 0] == 64


@gpu
def test_the_patch_holds_in_every_thread_and_no_count_is_lost():
    x = whole((64,), f32)
    with patched(), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: [x**3 for _ in range(200)], range(4)))
    assert fastpw.stats()["aten::pow.Tensor_Scalar"].taken == 800


def test_threads_keep_running_while_another_patches(device):
    x, index = whole((16, 8, 8), f32, device=device), torch.arange(16, device=device).flip(0)
    x.requires_grad_()

    def step():
        # Calls that are taken and calls that are left, in this thread and in autograd's.
        result = (x[index] ** 2 % 5 @ x[0, 0]).sum() + (x @ x).sum()
        return torch.autograd.grad(result, x)[0]

    expected, started, stop = step(), threading.Barrier(4, timeout=60), threading.Event()

    def work():
        started.wait()
        wrong = step() != expected
        while not stop.is_set():
            wrong |= step() != expected
        return wrong

    with ThreadPoolExecutor(3) as pool:
        workers = [pool.submit(work) for _ in range(3)]
        try:
            started.wait()
            for _ in range(30):
                with fastpw.patch():
                    assert_equal(step(), expected, "patched")
                assert_equal(step(), expected, "unpatched")
        finally:
            stop.set()
    assert not any(worker.result().any() for worker in workers)
