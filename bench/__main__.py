"""Times tensorkiln beside its peers, and checks each output first."""

import argparse
import os
import sys
from pathlib import Path

from bench import cpu, cuda, unseen
from bench.accuracy import DTYPES
from bench.cases import CASES, ENGINE, Row
from bench.export import EXPORTERS
from bench.report import read_rows, table, write_rows
from bench.trial import Settings


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    devices = parser.add_subparsers(dest="device", required=True)

    def add_device(device: str, precision: str, engines: list[str]) -> argparse.ArgumentParser:
        options = devices.add_parser(device)
        names = dict.fromkeys(name for case in CASES[device] for name in (case.suite, case.network.name, case.name))
        peers = [engine for engine in engines if engine != ENGINE]
        options.add_argument("--cases", nargs="+", choices=names, metavar="NAME", help="any of: %(choices)s")
        options.add_argument("--draw", type=int, metavar="SEED", help="unseen networks, alone or beside --cases")
        options.add_argument("--peers", nargs="*", choices=peers, default=peers, help="default: all")
        options.add_argument("--precision", choices=DTYPES, default=precision, help="default: %(default)s")
        options.add_argument("--exporter", choices=EXPORTERS, default=EXPORTERS[0], help="default: %(default)s")
        options.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all cores")
        options.add_argument("--output", type=Path, default=Path(f"build/bench-{device}.json"), help="for the rows")
        options.add_argument("--baseline", type=Path, help="earlier rows, shown for the peers that do not run")
        return options

    on_cpu = add_device("cpu", "fp32", list(cpu.CONTESTANTS))
    on_cpu.add_argument("--rounds", type=int, default=5, help="turns that each contestant takes")
    on_gpu = add_device("cuda", "fp16", list(cuda.CONTESTANTS))
    on_gpu.add_argument("--deadline", type=float, default=460, help="seconds until unready workers are given up")
    on_gpu.add_argument("--build-alone", action="store_true", help="tune each engine with the GPU otherwise idle")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    settings = Settings(arguments.device, arguments.precision, arguments.exporter, arguments.threads)
    engines = [ENGINE, *arguments.peers]
    drawn = [] if arguments.draw is None else unseen.draw(arguments.draw)
    named = set(arguments.cases or [])
    cases = [
        case
        for case in CASES[settings.device]
        if not (named or drawn) or {case.suite, case.network.name, case.name} & named
    ] + drawn
    wanted = {(case.name, settings.device, settings.precision) for case in cases}
    earlier = [
        row
        for row in (read_rows(arguments.baseline) if arguments.baseline else [])
        if row.engine not in engines and (row.case, row.device, row.precision) in wanted
    ]
    if settings.device == "cpu":
        results = cpu.measure(cases, engines, settings, arguments.rounds)
    else:
        results = cuda.measure(cases, engines, settings, arguments.deadline, arguments.build_alone)

    rows: list[Row] = []
    for row in results:
        rows.append(row)
        write_rows(rows, arguments.output)
        print(f"{row.case}, {row.engine}: {row.failure or f'{row.ms} ms'}", file=sys.stderr, flush=True)
    print(table(rows + earlier))
    return 0 if all(row.ms and row.correct for row in rows if row.engine == ENGINE) else 1


if __name__ == "__main__":
    sys.exit(main())
