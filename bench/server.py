"""Loads `tensorkiln serve` from many clients, with and without batching, and checks every answer."""

import argparse
import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.http.aio as triton
from tritonclient.utils import np_to_triton_dtype

import tensorkiln
from bench.accuracy import NARROW_BOUND, relative_error


@contextlib.contextmanager
def server(model: Path, *flags: str) -> Iterator[str]:
    """Gives the address of the command, once it serves the model as "model"."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tensorkiln", "serve", str(model), "--name=model", f"--port={port}", "--json"]
    with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            yield json.loads(process.stdout.readline())["url"].removeprefix("http://")
        finally:
            process.terminate()


async def load(address: str, cases: list[tuple[Any, Any]], clients: int, seconds: float) -> list[float]:
    """The latencies of clients that each send a request as soon as the last is answered."""
    latencies: list[float] = []
    end = time.perf_counter() + seconds

    async def keep_asking(inputs: dict[str, Any], expected: dict[str, Any]) -> None:
        request = [
            triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
            for name, x in inputs.items()
        ]
        while (start := time.perf_counter()) < end:
            result = await client.infer("model", request)
            latencies.append(time.perf_counter() - start)
            if any(relative_error(result.as_numpy(name), y) > NARROW_BOUND for name, y in expected.items()):
                raise RuntimeError("the server gave a wrong answer")

    async with triton.InferenceServerClient(address, conn_limit=clients) as client:
        await asyncio.gather(*(keep_asking(*cases[number]) for number in range(clients)))
    return latencies


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.server", description=__doc__)
    parser.add_argument("--model", type=Path, help="a text encoder; by default the trained all-MiniLM-L6-v2")
    parser.add_argument("--tokens", type=int, default=16, help="in each request; default: %(default)s")
    parser.add_argument("--clients", type=int, default=32, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=10, help="default: %(default)s")
    options = parser.parse_args()
    if options.model is None:
        from huggingface_hub import hf_hub_download

        options.model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    engine, random = tensorkiln.compile(options.model), np.random.default_rng(0)
    cases = []
    for _ in range(options.clients):
        inputs = {port.name: np.ones((1, options.tokens), port.dtype) for port in engine.inputs}
        inputs["input_ids"] *= random.integers(1000, 30000, options.tokens)
        cases.append((inputs, engine.run(inputs)))
    print("| `--max-batch` | Requests/s | Median, ms | 99th percentile, ms |\n|---|---|---|---|")
    for max_batch in 1, options.clients // 2:
        with server(options.model, f"--max-batch={max_batch}") as address:
            asyncio.run(load(address, cases, options.clients, 2))
            start = time.perf_counter()
            latencies = asyncio.run(load(address, cases, options.clients, options.seconds))
            rate = len(latencies) / (time.perf_counter() - start)
        median, tail = 1e3 * np.percentile(latencies, [50, 99])
        print(f"| {max_batch} | {rate:.0f} | {median:.0f} | {tail:.0f} |", flush=True)


if __name__ == "__main__":
    main()
