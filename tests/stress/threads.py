"""Eight threads on their own streams, while another patches and unpatches."""

import faulthandler
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import support
import torch

import fastpw

from .workload import make_calls

THREADS = 8
ROUNDS = 150


def work(x, calls, expected, start):
    """Returns the calls that ever gave a wrong result."""
    device = torch.get_device_module(x.device)
    with device.stream(device.Stream()):
        wrong = {(name, side): x.new_zeros((), dtype=bool) for name in calls for side in (0, 1)}
        start.wait()
        for _ in range(ROUNDS):
            for (name, side), flag in wrong.items():
                # The input is NaN until late, so a launch on another stream gives a wrong result.
                late = torch.full_like(x, torch.nan)
                if x.is_cuda:
                    torch.cuda._sleep(100_000)
                flag |= (calls[name][side](late.copy_(x)) != expected[name]).any()
        return [f"{name} ({('ours', 'stock')[side]})" for (name, side), f in wrong.items() if f]


def toggle(stop):
    count = 0
    while not stop.is_set():
        with fastpw.patch():
            time.sleep(0.001)
        time.sleep(0.001)
        count += 1
    return count


def main(options):
    faulthandler.enable()
    faulthandler.dump_traceback_later(120, exit=True)  # a deadlock
    jobs = []
    for _ in range(THREADS):
        x, calls = make_calls()
        jobs.append((x, calls, {name: stock(x) for name, (_, stock) in calls.items()}))
    torch.get_device_module(support.GPU).synchronize()

    start, stop = threading.Barrier(THREADS), threading.Event()
    with ThreadPoolExecutor(THREADS + 1) as pool:
        toggles = pool.submit(toggle, stop)
        try:
            futures = [pool.submit(work, *job, start) for job in jobs]
            wrong = {name for future in futures for name in future.result()}
        finally:
            stop.set()
    taken = sum(counts.taken for counts in fastpw.stats().values())
    print(f"{THREADS} threads, {ROUNDS} rounds, {toggles.result()} patches, {taken} calls taken")
    assert not wrong, f"wrong results from {sorted(wrong)}"
    assert toggles.result() > 1, "the patch did not come and go"
    assert taken or options.device == "cpu", "the patch took no call"
