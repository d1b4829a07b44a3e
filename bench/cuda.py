"""Times the GPU cases. Worker processes prepare side by side, then take the GPU one at a time."""

import copy
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Connection

import torch
from torch import Tensor, nn

from bench.accuracy import DTYPES, convert
from bench.cases import CASES, ENGINE, Case, Row
from bench.export import OUTPUT
from bench.trial import Call, Contestant, Settings, Trial
from bench.unseen import UNSEEN

WARM_UP_CALLS = 20
TIMED_CALLS = 100
TURN_SECONDS = 120
"""A worker that takes longer than this over its turn has hung."""

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def tensorkiln(trial: Trial) -> Call:
    engine, inputs = trial.compile(), {name: x.cuda() for name, x in trial.inputs.items()}
    return lambda: engine.run(inputs)[OUTPUT]


def pytorch_on_gpu(trial: Trial) -> tuple[nn.Module, list[Tensor]]:
    """The model and its arguments as PyTorch runs them fastest: converted, and channels-last."""
    precision = trial.settings.precision
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    model = copy.deepcopy(trial.model).to("cuda", DTYPES[precision])
    arguments = [convert(x, "cuda", precision) for x in trial.inputs.values()]
    if layout := CHANNELS_LAST.get(arguments[0].dim()):
        arguments = [x.contiguous(memory_format=layout) for x in arguments]
        for weight in model.parameters():
            if weight.dim() == arguments[0].dim():
                weight.data = weight.data.to(memory_format=layout)
    return model, arguments


def captured(call: Call) -> Call:
    for _ in range(3):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = call()

    def replay(_owner_of_weights_and_inputs: Call = call) -> object:
        graph.replay()
        return output

    return replay


def eager(trial: Trial) -> Call:
    model, arguments = pytorch_on_gpu(trial)
    return lambda: model(*arguments)


def eager_graph(trial: Trial) -> Call:
    return captured(eager(trial))


def compile_graph(trial: Trial) -> Call:
    from torch._inductor import config

    config.freezing = True
    model, arguments = pytorch_on_gpu(trial)
    compiled = torch.compile(model, mode="max-autotune-no-cudagraphs", dynamic=False)
    return captured(lambda: compiled(*arguments))


CONTESTANTS = {ENGINE: tensorkiln, "eager": eager, "eager_graph": eager_graph, "compile_graph": compile_graph}


def latencies(call: Call) -> list[float]:
    seconds = []
    for _ in range(WARM_UP_CALLS + TIMED_CALLS):
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return seconds[WARM_UP_CALLS:]


class CountingAllocator:
    def __init__(self) -> None:
        self.blocks: dict[int, Tensor] = {}

    def allocate(self, size: int) -> int:
        block = torch.empty(size, dtype=torch.uint8, device="cuda")
        self.blocks[block.data_ptr()] = block
        return block.data_ptr()

    def free(self, address: int) -> None:
        del self.blocks[address]


def measure_rebuild(trial: Trial, row: Row) -> None:
    """The libraries are loaded by now, so the memory that a second engine takes is its own."""
    inputs = {name: x.cuda() for name, x in trial.inputs.items()}
    free, start = torch.cuda.mem_get_info()[0], time.perf_counter()
    engine = trial.compile()
    row.warm_build_s = round(time.perf_counter() - start, 2)
    engine.run(inputs)
    row.device_mb = round((free - torch.cuda.mem_get_info()[0]) / 1e6)
    engine = trial.compile(allocator=(allocator := CountingAllocator()))
    row.weights_mb = round(sum(map(len, allocator.blocks.values())) / 1e6)


def work(parent: Connection, name: str, engines: Sequence[str], settings: Settings, build_alone: bool) -> None:
    os.setpgid(0, 0)  # torch.compile's own workers then end with this one.
    torch.set_grad_enabled(False)
    torch.set_num_threads(2)
    trial = Trial(next(case for case in (*CASES["cuda"], *UNSEEN) if case.name == name), settings)
    if ENGINE in engines:
        trial.onnx_file()  # Exporting is no part of the build time.
    late = [engine for engine in engines if build_alone and engine == ENGINE]
    contestants = [Contestant(trial, engine, CONTESTANTS[engine]) for engine in engines if engine not in late]
    torch.cuda.empty_cache()
    parent.send("ready")
    parent.recv()
    contestants += [Contestant(trial, engine, CONTESTANTS[engine]) for engine in late]
    for contestant in contestants:
        with contestant.guard():
            if contestant.call:
                contestant.record(latencies(contestant.call))
            if contestant.call and contestant.row.engine == ENGINE:
                measure_rebuild(trial, contestant.row)
    parent.send([contestant.row for contestant in contestants])


class Worker:
    """A process that holds some contestants of one case."""

    def __init__(self, case: Case, engines: Sequence[str], settings: Settings, build_alone: bool) -> None:
        self.blank_rows = [settings.row(case, engine) for engine in engines]
        self.failure: str | None = None
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, "timm", "transformers.models.bert.modeling_bert"])
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=work, args=(theirs, case.name, engines, settings, build_alone))
        self.process.start()
        theirs.close()

    def receive(self, seconds: float) -> object:
        """The next message. A worker that is late or dead is stopped, and `failure` says which it was."""
        try:
            if self.pipe.poll(max(seconds, 0)):
                return self.pipe.recv()
            self.failure = "passed the deadline"
        except (EOFError, ConnectionError):
            self.failure = "its process died"
        self.stop()
        return None

    def take_turn(self) -> list[Row]:
        if not self.failure:
            with suppress(ConnectionError):
                self.pipe.send("go")
            if isinstance(rows := self.receive(TURN_SECONDS), list):
                self.stop()
                return rows
        return [replace(row, failure=self.failure) for row in self.blank_rows]

    def stop(self) -> None:
        if self.process.pid and not self.pipe.closed:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()  # It may not have made its group yet.
            self.process.join()
            self.pipe.close()


def measure(
    cases: Sequence[Case], engines: Sequence[str], settings: Settings, deadline_seconds: float, build_alone: bool
) -> Iterator[Row]:
    deadline = time.monotonic() + deadline_seconds
    # torch.compile takes minutes. In a process of its own it can be given up without losing the other rows.
    groups = [[name for name in engines if (name == "compile_graph") == slow] for slow in (False, True)]
    with ExitStack() as cleanup:
        workers = []
        for group in filter(None, groups):
            for case in cases:
                workers.append(Worker(case, group, settings, build_alone))
                cleanup.callback(workers[-1].stop)
        for worker in workers:
            worker.receive(deadline - time.monotonic())
        for worker in workers:
            yield from worker.take_turn()
