"""A few sequences. `python -m tests.sequences` runs more, or repeats one."""

import pytest
import torch

import fastpw

from . import orders, runner, steps
from .models import MODELS
from .steps import Step


def assert_no_faults(order, device, repeat):
    __tracebackhide__ = True
    if faults := runner.check(order, device):
        command = f"python -m tests.sequences --device {device} {repeat}"
        pytest.fail("\n".join([*faults, f"Repeat with: {command}"]), pytrace=False)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(2))
def test_disk_cache(seed):
    assert_no_faults(orders.cached(seed), "cuda", f"--cached --only {seed}")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(len(MODELS)))
def test_on_the_gpu(seed):
    assert_no_faults(orders.mixed(seed, "cuda"), "cuda", f"--only {seed}")


@pytest.mark.skipif(torch.cuda.is_available(), reason="the same steps run on real tensors")
@pytest.mark.parametrize("seed", range(len(MODELS)))
def test_on_fake_tensors(seed):
    assert_no_faults(orders.mixed(seed, "fake"), "fake", f"--only {seed}")


def test_every_patch_has_a_model():
    families = {family for model in MODELS for family in model.families}
    with fastpw.patch() as everything, fastpw.patch(families) as modelled:
        assert modelled.ops == everything.ops


def misbehave(session, step):
    wrong = not session.stock
    return {
        "same": torch.ones(3),
        "value": torch.ones(3, dtype=torch.float64) + 1e-6 * wrong,
        "nan": torch.tensor([torch.nan if wrong else 1.0]),
        "ops": ["mm", "bmm" if wrong else "mv"],
        "flops": 0 if wrong else 8,
    }


def lose_a_gradient(session, step):
    model, inputs = session.make(step)
    model.value.register_post_accumulate_grad_hook(
        lambda weight: None if session.stock else setattr(weight, "grad", None)
    )
    return steps.differentiate(model, model, inputs)


def test_differences_are_reported():
    order = [Step(lose_a_gradient, MODELS[0], 9), Step(misbehave)]
    lost, *others = runner.check(order, "cpu")
    assert "no gradient for ['value']" in lost
    assert [fault.split(":")[0] for fault in others] == [
        f"step 1 (misbehave), {name}" for name in ("value", "nan", "ops", "flops")
    ]
