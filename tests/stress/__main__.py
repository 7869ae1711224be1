import argparse
import faulthandler
import itertools
import os
import random
import statistics
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress

import psutil

import nnhal
from tests.isolation.watching import workers
from tests.stress.clients import MANNERS, Client, subjects

HANG_SECONDS = 120
# What the last quarter of a run may hold above the second.
GROWTH = {"host, MB": 10, "spared worker, MB": 5, "files": 40, "threads": 20}


def fail(reason):
    print(f"FAILED: {reason}", flush=True)
    os._exit(1)


def usage(spared):
    host = psutil.Process()
    megabytes = (process.memory_info().rss / 1e6 for process in (host, spared))
    return dict(zip(GROWTH, [*megabytes, host.num_fds(), host.num_threads()], strict=True))


def compile_all():
    """The models, and the worker that is never killed, in which a leak would add up."""
    models = {}
    for name, (model, options) in subjects().items():
        models[name] = nnhal.compile(model, options=nnhal.Options(devices=["cpu"], **options))
        if name == "spared":
            (spared,) = workers()
    return models, spared


class Run:
    def __init__(self, args):
        self.args, self.kills, self.samples = args, 0, []
        self.models, self.spared = compile_all()
        self.clients = [Client(f"{args.seed} {i}", self.models) for i in range(args.threads)]
        self.since, self.longest = {}, 0
        self._tickets, self._dice = itertools.count(), random.Random(args.seed)
        self._lock, self._killed = threading.Lock(), set()

    def work(self, client):
        try:
            while (ticket := next(self._tickets)) < self.args.calls:
                self._disturb(ticket)
                self.since[client] = start = time.monotonic()
                client.call()
                self.longest = max(self.longest, time.monotonic() - start)
            self.since.pop(client, None)
        except BaseException:
            fail(traceback.format_exc())

    def _disturb(self, ticket):
        args = self.args
        if ticket % max(args.calls // 100, 1) == 0:
            self.samples.append(usage(self.spared))
        if ticket % max(args.calls // 10, 1) == 0:
            figures = ", ".join(f"{name} {x:.0f}" for name, x in usage(self.spared).items())
            print(f"{ticket} calls, {self.kills} kills: {figures}", flush=True)
        if self.kills < (ticket / args.calls * args.kills - 0.5) and self._lock.acquire(False):
            victims = [w for w in workers() if w != self.spared and w not in self._killed]
            with suppress(psutil.NoSuchProcess, IndexError):
                self._killed.add(victim := self._dice.choice(victims))
                victim.kill()
                self.kills += 1
            self._lock.release()

    def problems(self, outcomes):
        for manner in MANNERS:
            if not outcomes[manner, "InvalidArgumentError" if manner == "bad index" else "right"]:
                yield f"no call ended as it should in {manner}"
        for name, model in self.models.items():
            devices = {partition.device for partition in model.report.partitions}
            if devices != {"cpu", *["reference"] * (name == "split")}:
                yield f"'{name}' ended up on {devices}"
        failed = sum(count for (_, end), count in outcomes.items() if end == "DriverError")
        if self.kills < self.args.kills or failed > self.kills * self.args.threads:
            yield f"{failed} calls failed for {self.kills} kills"
        quarter = len(self.samples) // 4
        for name, allowed in GROWTH.items():
            early, late = (
                statistics.median(sample[name] for sample in part)
                for part in (self.samples[quarter : 2 * quarter], self.samples[-quarter:])
            )
            print(f"{name}: {early:.1f} in the second quarter, {late:.1f} in the last")
            if late - early > allowed:
                yield f"{name} did not level off"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress")
    for name, default in {"calls": 100_000, "threads": 8, "kills": 100, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    run = Run(parser.parse_args())
    threads = [threading.Thread(target=run.work, args=[c], daemon=True) for c in run.clients]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.join(1) or thread.is_alive():
            if any(time.monotonic() - start > HANG_SECONDS for start in [*run.since.values()]):
                faulthandler.dump_traceback()
                fail("a call hangs")
    outcomes = sum((client.outcomes for client in run.clients), Counter())
    for (manner, end), count in sorted(outcomes.items()):
        print(f"{count:7} {manner}: {end}")
    problems = list(run.problems(outcomes))
    for client in run.clients:
        for model in client.models.values():
            model.close()
    run.models["counter"].close()
    time.sleep(2 * bool(workers()))
    if problems := problems + ["a worker outlived its model"] * bool(workers()):
        fail("; ".join(problems))
    print(f"PASSED: {outcomes.total()} calls, {run.kills} kills, longest call {run.longest:.1f} s")


if __name__ == "__main__":
    sys.exit(main())
