"""Runs many trials at once, since they mostly wait, without letting them compete for the CPU."""

import gc
import multiprocessing
import sys
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from pathlib import Path

from drill.agents import Agent
from drill.catalogue import HEALTHY, SDK_AGENTS, Drill
from drill.trial import Outcome, Results, Setup, perform


def perform_all(drills: Sequence[Drill], binary: Path, jobs: int) -> Results:
    longest_first = sorted(drills, key=lambda drill: -drill.scenario.seconds)
    trials = [(drill, setup) for drill in longest_first for setup in Setup]
    _warm_up(binary)

    # A trial has a process to itself, so that one trial's SDK calls do not delay another's timers.
    futures: dict[tuple[Drill, Setup], Future[Outcome]] = {}
    running: set[Future[Outcome]] = set()
    with ProcessPoolExecutor(min(jobs, len(trials)), multiprocessing.get_context("fork")) as pool:
        for drill, setup in trials:
            done, running = wait(running, 0 if len(running) < jobs else None, FIRST_COMPLETED)
            for future in done:
                # If a trial could not be run, this ends the benchmark early.
                future.result()
            if setup is Setup.DIRECT:
                count = f"{len(futures) // len(Setup) + 1}/{len(drills)}"
                print(f"Starting {count}: {drill.name}", file=sys.stderr)
            futures[drill, setup] = pool.submit(perform, drill, setup, binary)
            running.add(futures[drill, setup])
            time.sleep(_head_start(drill.agent))
    return {drill: {setup: futures[drill, setup].result() for setup in Setup} for drill in drills}


def _warm_up(binary: Path) -> None:
    """The SDKs are slow on their first call. Making it before the fork pays for that only once."""
    for agent in SDK_AGENTS:
        if agent.width == 1:
            perform(Drill(HEALTHY, agent), Setup.DIRECT, binary)
    gc.freeze()


def _head_start(agent: Agent) -> float:
    """The pause before the next trial starts, which is about the CPU time that this one needs."""
    return 2.0 * agent.width if agent.client == "claude-code" else 0.15 + 0.03 * agent.width
