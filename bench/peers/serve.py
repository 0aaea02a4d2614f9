"""Runs one peer for peer.ts: a line of JSON in, a line of JSON out."""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass

from problem import Problem, Runner, UnsupportedError

# About twice the rounding error of the coarsest type. A wrong mask or layout costs more than 0.5.
QUANTISED_LIMIT = 0.3
FLOAT_LIMIT = 0.03
PASS_SECONDS = 0.2
# A first call pays for page faults and compilation, but those are a small part of one this long.
LONG_CALL_SECONDS = 2


@dataclass
class Checked:
    runner: Runner
    ms: float
    error: float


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


def check(problem: Problem, runner: Runner) -> Checked:
    ms = milliseconds(runner)
    error = problem.error_of(runner.output())
    if not error < (QUANTISED_LIMIT if problem.quantised else FLOAT_LIMIT):
        raise RuntimeError(f"the output of '{runner.setting}' is wrong: its relative error is {error:.3g}")
    if ms * runner.layers < 1000 * LONG_CALL_SECONDS:
        ms = min(ms, timed_pass(runner))
    return Checked(runner, ms, error)


def fastest(problem: Problem, runners: Iterable[Runner]) -> tuple[Runner, dict[str, object]]:
    """Checks each way of running the problem, and returns the quickest with its description."""
    best = None
    tried = {}
    for runner in runners:
        checked = check(problem, runner)
        tried[runner.setting] = checked.ms
        if best is None or checked.ms < best.ms:
            best = checked
    if best is None:
        raise UnsupportedError("no such cache on this CPU")
    return best.runner, {"setting": best.runner.setting, "minimum": best.ms, "error": best.error, "tried": tried}


def wait_until_idle() -> None:
    """A peer's threads spin after a call, ggml's for over 100 ms, and would slow whoever is timed next."""
    for _ in range(100):
        start = time.process_time()
        time.sleep(0.02)
        if time.process_time() - start < 0.002:
            return


def reply(message: dict[str, object]) -> None:
    wait_until_idle()
    print(json.dumps(message), flush=True)


def main() -> None:
    peer = importlib.import_module(sys.argv[1])
    try:
        reply({"version": peer.version()})
    except UnsupportedError as reason:
        reply({"unsupported": str(reason)})
        return
    runner = None
    for line in sys.stdin:
        request = json.loads(line)
        if runner is not None and not request:
            reply({"ms": timed_pass(runner)})
            continue
        runner = None
        problem = Problem(request)
        try:
            runner, description = fastest(problem, peer.runners(problem))
            reply(description)
        except UnsupportedError as reason:
            reply({"unsupported": str(reason)})


if __name__ == "__main__":
    main()
