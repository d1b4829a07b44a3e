"""Times building, saving, loading and a first run on the CPU: of a network beside ONNX Runtime, and of large graphs."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import tensorkiln._core
from bench.large_graphs import KINDS, large_graph

COMMAND = Path(tensorkiln._core.__file__).parent / "bin" / "tensorkiln"
PHASES = ("import", "build", "first run", "save", "load")
Figures = dict[str, float]


def watch(command: Sequence[object], limit: float) -> tuple[str, float, float]:
    """What the process prints, its seconds, and the most bytes that it held at once, mapped files aside."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            if held := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = max(peak, int(held[1]) * 1024)
            if time.perf_counter() - start > limit:
                process.kill()
                raise subprocess.TimeoutExpired(process.args, limit)
            time.sleep(0.005)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return process.communicate()[0], time.perf_counter() - start, peak


class Subject:
    """One model, with its inputs in a scratch folder."""

    def __init__(self, model: Path, feed: Mapping[str, Any], folder: Path, arguments: argparse.Namespace) -> None:
        self.model, self.feed, self.folder = model, feed, folder
        self.threads, self.limit = arguments.threads, arguments.limit
        np.savez(folder / "inputs.npz", **feed)

    def through_python(self, engine: str) -> Figures:
        probe = [sys.executable, "-m", "bench.building_probe", engine, self.model, self.threads, self.folder]
        printed, _, peak = watch(probe, self.limit)
        return dict(json.loads(printed), peak=peak)

    def through_command(self) -> Figures:
        """Whole processes: one that builds and saves, and one that loads and runs."""
        for name, array in self.feed.items():
            np.save(self.folder / name, array)
        inputs = [f"--input={name}={self.folder / name}.npy" for name in self.feed]
        saved, options = self.folder / "command.kiln", ["-q", "-d", "cpu", "-t", self.threads, "--cache-dir", ""]
        saved.unlink(missing_ok=True)
        _, building, peak = watch([COMMAND, "build", self.model, "-o", saved, *options], self.limit)
        _, running, _ = watch([COMMAND, "run", saved, *inputs, "-o", self.folder, *options], self.limit)
        return {"build": building, "load": running, "peak": peak}

    def error(self) -> float:
        """The relative distance between the two engines' last outputs."""
        ours, theirs = (
            np.concatenate(list(np.load(self.folder / f"{name}.npz").values()), axis=None)
            for name in ("tensorkiln", "onnxruntime")
        )
        return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def seconds(figures: Figures, phases: Sequence[str]) -> list[str]:
    return [f"{figures[phase]:.3f}" if phase in figures else "" for phase in phases]


def measure_network(name: str, folder: Path, arguments: argparse.Namespace) -> None:
    # PyTorch takes seconds to import, and the large graphs do without it.
    from bench.export import as_numpy, exported
    from bench.networks import NETWORKS

    network = NETWORKS[name]
    path = exported(network, network.build())
    weight_bytes = sum(len(weight.raw_data) for weight in onnx.load(path).graph.initializer)
    subject = Subject(path, as_numpy(network.sample(network.shapes[0])), folder, arguments)
    contestants = {
        "tensorkiln": lambda: subject.through_python("tensorkiln"),
        "onnxruntime": lambda: subject.through_python("onnxruntime"),
        "the command": subject.through_command,
    }
    rounds = [[measure() for measure in contestants.values()] for _ in range(arguments.rounds)]
    print_header(f"{name}, {weight_bytes / 1e6:.0f} MB", *(f"{phase} s" for phase in PHASES), "peak / weights")
    for contestant, turns in zip(contestants, zip(*rounds, strict=True), strict=True):
        medians = {key: statistics.median(turn[key] for turn in turns) for key in turns[0]}
        print_row(contestant, *seconds(medians, PHASES), f"{medians['peak'] / weight_bytes:.2f}")


def measure_graph(kind: str, nodes: int, folder: Path, arguments: argparse.Namespace) -> None:
    model, feed = large_graph(kind, nodes)
    onnx.save(model, folder / "large.onnx")
    subject = Subject(folder / "large.onnx", feed, folder, arguments)
    try:
        ours = subject.through_python("tensorkiln")
    except subprocess.SubprocessError as error:
        return print_row(kind, nodes, f"failed: {type(error).__name__}")
    peer = [f"over {arguments.limit:g}" if arguments.peer else "", ""]
    if arguments.peer:
        with suppress(subprocess.TimeoutExpired):
            peer = [f"{subject.through_python('onnxruntime')['build']:.3f}", f"{subject.error():.0e}"]
    each = ours["build"] / nodes * 1e6
    print_row(kind, nodes, f"{each:.0f}", *seconds(ours, PHASES[1:]), f"{ours['peak'] / 1e6:.0f}", *peer)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.building", description=__doc__)
    parser.add_argument("--networks", nargs="*", default=["bert"], metavar="NAME", help="default: bert")
    parser.add_argument("--kinds", nargs="*", choices=KINDS, default=list(KINDS), help="of large graphs")
    parser.add_argument("--nodes", nargs="+", type=int, default=[500, 5000, 50_000])
    parser.add_argument("--rounds", type=int, default=5, help="for the networks. Default: %(default)s")
    parser.add_argument("--limit", type=float, default=60, help="seconds for a process. Default: %(default)s")
    parser.add_argument("--peer", action=argparse.BooleanOptionalAction, default=True, help="for the large graphs")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all cores")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.networks:
            measure_network(name, Path(scratch), arguments)
        if arguments.kinds:
            phases = (f"{phase} s" for phase in PHASES[1:])
            print_header("graph", "nodes", "µs a node", *phases, "peak MB", "onnxruntime build s", "error")
        for kind in arguments.kinds:
            for nodes in arguments.nodes:
                measure_graph(kind, nodes, Path(scratch), arguments)


if __name__ == "__main__":
    main()
