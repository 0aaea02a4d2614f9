"""Runs one peer for peer.ts: a line of JSON in, a line of JSON out."""

import importlib
import json
import statistics
import sys
import time
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from problem import Problem, Runner, UnsupportedError

PASS_SECONDS = 0.1  # as pagewise's
# A first call pays for page faults and compilation, but those are a small part of one this long.
LONG_CALL_SECONDS = 1
# A noisy pass could hide the best setting, so those within this ratio of the quickest take more turns.
CLOSE, MORE_TURNS = 1.5, 2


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


def check(problem: Problem, runner: Runner, limit: float) -> Checked:
    ms = milliseconds(runner)
    error = problem.error_of(runner.output())
    if not error < limit:
        raise RuntimeError(f"the output of '{runner.setting}' is wrong: its relative error is {error:.3g}")
    if ms * runner.layers < 1000 * LONG_CALL_SECONDS:
        ms = min(ms, timed_pass(runner))
    return Checked(runner, ms, error)


def fastest(settings: list[Checked]) -> Checked:
    if not settings:
        raise UnsupportedError("no such cache on this CPU")
    for _ in range(MORE_TURNS):
        limit = CLOSE * min(setting.ms for setting in settings)
        close = [setting for setting in settings if setting.ms < limit]
        if len(close) == 1:
            break
        for setting in close:
            setting.ms = min(setting.ms, timed_pass(setting.runner))
    return min(settings, key=lambda setting: setting.ms)


def prepare(peer: ModuleType, request: dict[str, Any]) -> tuple[Runner, dict[str, object]]:
    """Checks each way of running the problem, and returns the quickest with its description."""
    problem = Problem(request)
    settings = [check(problem, runner, request["errorLimit"]) for runner in peer.runners(problem)]
    best = fastest(settings)
    tried = {setting.runner.setting: setting.ms for setting in settings}
    description = {"setting": best.runner.setting, "minimum": best.ms, "error": best.error, "tried": tried}
    return best.runner, description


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
        try:
            runner, description = prepare(peer, request)
            reply(description)
        except UnsupportedError as reason:
            reply({"unsupported": str(reason)})


if __name__ == "__main__":
    main()
