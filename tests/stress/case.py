"""One seeded case: its random choices, its guarded tensors, and the call under test.

Nothing here waits for the GPU, since a process that waits loses its turn to all the others.
"""

import math
import random
from contextlib import nullcontext

import checks
import support
import torch
from support import DENSE, FLOATS, HALVES, Layout, bits, deterministic, f64, i32, i64, whole

import fastpw
from bench.ops.index_add import RUNS
from bench.ops.short import ANY_SIZE
from fastpw._tuning import tuned

from .coverage import KERNELS

SIZES = [*[1, 2, 3, 4, 5, 7, 8, 16, 17, 24, 32, 33, 64, 100, 128, 257] * 4, 0]
SMALL = 20_000
MEDIUM = 3_000_000
DISTRIBUTIONS = ["random", "random", *support.INDEX_KINDS]
# The families of kernels that an op and its gradients launch.
FAMILIES = {
    **dict.fromkeys(["pow", "remainder", "cross", "unit_cross"], ("pointwise",)),
    **dict.fromkeys(["index_add", "index_sum", "gather"], ("scatter", "gather")),
    **dict.fromkeys(["aggregate", "index_softmax"], ("scatter", "gather")),
    **dict.fromkeys(["matvec", "addmv", "product", "sum"], ("matvec",)),
    "subscripts": ("scatter", "gather"),
    "cat": ("gather",),
    "solve": ("solve",),
}


def widened(x):
    """A copy to compute the reference from."""
    if not torch.is_tensor(x):
        return x
    return x.to(f64 if x.is_floating_point() else i64, copy=True)


def storage_bits(view):
    count = view.untyped_storage().nbytes() // view.element_size()
    return bits(view).as_strided((count,), (1,), 0)


class Case:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.on_gpu = support.GPU == "cuda"
        generator = torch.cuda.default_generators[0] if self.on_gpu else torch.default_generator
        generator.manual_seed(seed)
        self.small = self.chance(0.96)
        self.budget = SMALL if self.small else self.spread(100_000, MEDIUM)
        self.multiprocessors = self.pick(None, None, 1, 1, 7) if self.on_gpu else None
        # On a tiny GPU, this much is enough for the kernels of large problems.
        self.fills = not self.small or (self.multiprocessors == 1 and self.chance(0.7))
        if self.small and self.fills:
            self.budget *= 4
        self.deterministic = self.chance(0.25)
        # Sums of up to MEDIUM products stay exact in float32.
        self.largest = 4 if self.small else 2
        self.op = self.spelling = self.note = ""
        self.launches = []
        self._placed = []

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def spread(self, low, high):
        """An integer whose logarithm is uniform."""
        return round(math.exp(self.random.uniform(math.log(low), math.log(max(low, high)))))

    def sum_dtype(self, others=()):
        # ATen's CPU kernels round half sums more often than the contract allows.
        floats = FLOATS if self.on_gpu else [t for t in FLOATS if t not in HALVES]
        return self.pick(*others) if others and self.chance(0.2) else self.pick(*floats)

    def shape(self, rank, budget=None, fill=True):
        """At most `budget` elements. In some cases, one size grows to `fill` it."""
        budget = max(budget or self.budget, 1)
        shape = [self.pick(*SIZES) for _ in range(rank)]
        while math.prod(max(n, 1) for n in shape) > budget:
            shape[shape.index(max(shape))] //= 2
        if rank and fill and self.fills:
            shape = [max(n, 1) for n in shape]
            shape[self.random.randrange(rank)] *= budget // math.prod(shape)
        return tuple(shape)

    def broadcastable(self, shape, same_rank=False):
        if self.chance(0.55):
            return tuple(shape)
        dropped = 0 if same_rank else self.pick(0, 0, 0, 1, 2, 4)
        return tuple(1 if self.chance(0.35) else n for n in shape[dropped:])

    def layout(self, shape, writable=False):
        if self.chance(0.45):
            return DENSE
        dims = list(range(len(shape)))
        order = self.random.sample(dims, len(dims)) if self.chance(0.4) else dims[::-1]
        pads_cheaply = self.small or (order and shape[order[0]] >= 8)
        return Layout(
            fastest=tuple(order),
            step=self.pick(1, 1, 1, 1, 2, 3 if self.small else 1),
            pad=self.pick(0, 0, 1, 8 if pads_cheaply else 0),
            offset=self.pick(0, 0, 0, 0, 1, 2, 3, 4, 7),
            expanded=() if writable else tuple(d for d in dims if self.chance(0.1)),
        )

    def place(self, values, writable=False):
        """The values in a random layout, in a buffer that is checked after the call."""
        view = self.layout(values.shape, writable)(values)
        self._placed.append((view, storage_bits(view).clone()))
        return view

    def whole(self, shape, dtype, writable=False):
        return self.place(whole(shape, dtype, -self.largest, self.largest), writable)

    def index(self, entries, rows, exactly=False):
        """It has fewer entries if they are unique and the rows are few, unless `exactly`."""
        kind = self.pick(*DISTRIBUTIONS)
        if kind == "unique" and exactly and entries > rows:
            kind = "random"
        return support.make_index(kind, entries, rows, self.pick(i32, i64))

    def spell(self, op, spellings):
        """Picks a spelling. Its name says if it is patched, in place, or takes `out=`."""
        self.op, self.spelling = op, self.pick(*spellings)
        self.patched = self.spelling.startswith("patched")
        self.in_place = self.spelling.endswith("_")
        self.takes_out = self.spelling.endswith("out=")
        return spellings[self.spelling]

    def differentiated(self, operands):
        """The positions of the operands whose gradients this case checks; mostly none."""
        if self.in_place or self.takes_out or self.chance(0.65):
            return []
        floats = [
            i
            for i, x in enumerate(operands)
            if torch.is_tensor(x) and x.is_floating_point() and x.device.type == support.GPU
        ]
        return [i for i in floats if self.chance(0.75)]

    def forced_kernel(self, dtype):
        """Mostly None. A large problem could take seconds on a kernel that does not suit it."""
        if not self.small or self.chance(0.7):
            return None
        kernel = self.pick(*(name for name in KERNELS if name.startswith(FAMILIES[self.op])))
        # So could atomics on small integers, which retry for every thread that wants the word.
        retries = dtype.itemsize < 4 and not dtype.is_floating_point
        return None if retries and kernel == "scatter.atomic" else kernel

    def run(self, call, operands, shape, dtype, wanted=(), details=""):
        """Returns the result, the gradient that was fed back, and the wanted gradients."""
        written = operands[0] if self.in_place else None
        keywords = {}
        if self.takes_out:
            like = torch.empty(shape, dtype=dtype, device=support.GPU)
            bits(like).fill_(-1)
            written = keywords["out"] = self.place(like, writable=True)
        grad = self.whole(shape, dtype) if wanted else None
        kernel = self.forced_kernel(dtype)
        settings = {**RUNS, "spread_threads": 1, "l2_bytes": 1024} if self.chance(0.2) else {}
        self.note = (
            f"on {checks.describe(operands)} {details} deterministic={self.deterministic} "
            f"multiprocessors={self.multiprocessors} forced={kernel} {settings} "
            f"written={checks.describe(written)} gradients={wanted} from {checks.describe(grad)}"
        )
        given = [x.detach().requires_grad_() if i in wanted else x for i, x in enumerate(operands)]
        leaves = [given[i] for i in wanted]

        def forward_and_backward():
            result = call(*given, **keywords)
            return result, torch.autograd.grad(result, leaves, grad) if wanted else ()

        with (
            deterministic(self.deterministic),
            support.multiprocessors(self.multiprocessors),
            tuned(kernel, **ANY_SIZE, **settings),
            fastpw.patch() if self.patched else nullcontext(),
        ):
            (result, found), self.launches = checks.traced(forward_and_backward)
        self.note += f" by {self.launches}"

        assert written is None or result is written, "another tensor came back"
        assert (result.shape, result.dtype) == (shape, dtype), f"got {checks.describe(result)}"
        if self.patched and written is None and self.small:
            checks.assert_same_layout(result, call(*given), "against stock")
        self._check_buffers(written)
        return result.detach(), grad, found

    def _check_buffers(self, written):
        for view, before in self._placed:
            after = storage_bits(view)
            if view is written:
                place = view.shape, view.stride(), view.storage_offset()
                before.as_strided(*place).copy_(after.as_strided(*place))
            note = f"the buffer of {checks.describe(view)}"
            checks.assert_none_wrong(after != before, after, before, "untouched", note)
