"""Runs one peer for bench/attention.ts: a line of JSON in, a line of JSON out."""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Iterable

from problem import Problem, Runner, UnsupportedError

# About twice the rounding error of the coarsest type. A wrong mask or layout costs more than 0.5.
QUANTISED_LIMIT = 0.3
FLOAT_LIMIT = 0.03
PASS_SECONDS = 0.2


def milliseconds(runner: Runner) -> float:
    start = time.perf_counter()
    runner.run()
    return 1000 * (time.perf_counter() - start) / runner.layers


def timed_pass(runner: Runner) -> float:
    """A whole pass at once: waking the other process for every call would take a core from the peer."""
    end = time.perf_counter() + PASS_SECONDS
    times = [milliseconds(runner)]
    while time.perf_counter() < end:
        times.append(milliseconds(runner))
    return statistics.median_low(times)


def fastest(problem: Problem, runners: Iterable[Runner]) -> Runner:
    """Checks each way of running the problem, and returns the quickest."""
    limit = QUANTISED_LIMIT if "q" in problem.key_type + problem.value_type else FLOAT_LIMIT
    timed = []
    for runner in runners:
        elapsed = milliseconds(runner)
        error = problem.error_of(runner.output())
        if not error < limit:
            raise RuntimeError(f"the output is wrong: its relative error is {error:.3g}")
        if elapsed < 100:
            elapsed = timed_pass(runner)
        timed.append((elapsed, runner))
    return min(timed, key=lambda entry: entry[0])[1]


def main() -> None:
    peer = importlib.import_module(sys.argv[1])
    print(json.dumps({"version": peer.version()}), flush=True)
    runner = None
    for line in sys.stdin:
        request = json.loads(line)
        reply: dict[str, object]
        if runner is not None and not request:
            reply = {"ms": timed_pass(runner)}
        else:
            runner = None
            problem = Problem(request)
            try:
                runner = fastest(problem, peer.runners(problem))
                reply = {"note": runner.note}
            except UnsupportedError as reason:
                reply = {"unsupported": str(reason)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
