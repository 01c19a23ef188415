"""The command line of `loadtest/drills`."""

import argparse
import json
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from drill import catalogue, checks, report, schedule
from drill.catalogue import Drill


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    drills = catalogue.drills(options.wide_claude_code)
    if options.quick and not options.names:
        options.names = catalogue.QUICK
    for name in options.names:
        if not any(_matches(drill, name) for drill in drills):
            parser.error(f"no drill matches {name!r}; --list shows their names")
    if options.names:
        drills = [it for it in drills if any(_matches(it, name) for name in options.names)]
    if options.list:
        print(*(drill.name for drill in drills), sep="\n")
        return 0
    if not (options.binary and options.binary.is_file()):
        parser.error(f"there is no gateway binary at {options.binary}")
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")

    results = schedule.perform_all(drills, options.binary.resolve(), options.jobs)

    failures = checks.failures(results)
    excused = [it for it in failures if options.quick and it.timing]
    failed = [it for it in failures if it not in excused]
    sections = [report.summary(results)]
    if options.detail:
        sections.append(report.detail(results))
    if excused:
        sections.append(report.listing("These times are not judged with --quick:", excused))
    sections.append(report.listing("Failed checks:", failed) if failed else "Every check passed.")
    print(*sections, sep="\n\n")
    if options.json:
        options.json.write_text(json.dumps(report.as_json(results, failures)) + "\n")
    return 1 if failed else 0


def _matches(drill: Drill, pattern: str) -> bool:
    names = (drill.name, drill.scenario.name, drill.agent.name)
    return any(fnmatchcase(name, pattern) for name in names)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="loadtest/drills",
        description="Runs agents through provider faults, directly and through a gateway on "
        "default settings. It exits with 1 if the gateway does worse than it promises.",
    )
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        help="a drill, a fault or an agent, or a glob: 503-8s/openai-x20, 'hang-*' (default: all)",
    )
    add("--binary", type=Path, metavar="PATH", help="the gateway (default: a new release build)")
    add("--quick", action="store_true", help="run a few drills, and do not fail on their times")
    add("--list", action="store_true", help="print the names of the drills, and run nothing")
    add("--detail", action="store_true", help="also print a row for each drill")
    add("--json", type=Path, metavar="FILE", help="write every run and every request to a file")
    add("--jobs", type=int, default=80, metavar="N", help="the most trials at once (default: 80)")
    add(
        "--wide-claude-code",
        action="store_true",
        help="also run 20 copies of Claude Code at once, which needs a large machine",
    )
    return parser


if __name__ == "__main__":
    sys.exit(main())
