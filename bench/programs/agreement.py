"""Whether another way to run a step gives stock's answers."""

from dataclasses import replace

import torch
from torch import Tensor

from bench.check import relative_error
from bench.programs.step import Step
from bench.results import Timing

NOISE_FACTOR = 3


class Reference:
    """Stock's answers without autocast, and how far from them stock itself lands in another run."""

    def __init__(self, step: Step, *, as_timed: bool = False) -> None:
        self._answers = step.answers(step.forward)
        noise = self._error(step.answers(step.forward, as_timed=as_timed))
        self._allowed = NOISE_FACTOR * noise + step.tolerance

    def _error(self, answers: list[Tensor]) -> float:
        errors = [relative_error(*pair) for pair in zip(answers, self._answers, strict=True)]
        return float(torch.tensor(errors).max())  # Python's max would drop a NaN

    def judged(self, timing: Timing, answers: list[Tensor]) -> Timing:
        return replace(timing, error=self._error(answers), allowed=self._allowed)
