"""One replica's answers to HTTP requests. It knows nothing of Ray."""

import json
import time
import zlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from .._core import version
from .._engine import Engine, Port
from .._error import Error
from . import _protocol
from ._batching import Batcher
from ._protocol import Arrays, datatype_of, dimensions, numpy_type

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, float("inf"))


@dataclass(frozen=True)
class Settings:
    name: str
    max_batch: int = 1
    max_delay_ms: float = 0
    max_request_mb: float = 64


class _Rejection(Error):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def run_on_host(engine: Engine, inputs: Arrays) -> Arrays:
    """Like `engine.run`, with NumPy arrays for bfloat16 too."""
    outputs = engine.run(inputs).items()
    return {name: y if isinstance(y, np.ndarray) else y.numpy().astype(numpy_type(y.dtype)) for name, y in outputs}


class Server:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._settings = settings
        self._inputs, self._outputs = engine.inputs, engine.outputs
        self._batcher = Batcher(lambda x: run_on_host(engine, x), settings.max_batch, settings.max_delay_ms / 1e3)
        self._counts: Counter[str] = Counter()

    def counts(self) -> Counter[str]:
        """This replica's metrics, in a form that adds up over replicas."""
        return self._counts + Counter(runs=self._batcher.run_count)

    async def total_counts(self) -> Counter[str]:
        return self.counts()

    async def respond(self, request: Request) -> Response:
        try:
            return await self._route(request)
        except Error as error:
            return Response(json.dumps({"error": str(error)}), getattr(error, "status", 400), None, "application/json")

    async def _route(self, request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", "")).strip("/").split("/")
        name = self._settings.name
        match request.method, path:
            case "GET", ["v2"]:
                extensions = ["binary_tensor_data", "classification", "model_configuration"]
                return JSONResponse({"name": "tensorkiln", "version": version(), "extensions": extensions})
            case "GET", ["v2", "health", "live" | "ready" as state]:
                return JSONResponse({state: True})
            case "GET", ["metrics"]:
                return PlainTextResponse(_prometheus(name, await self.total_counts()))
            case "POST", ["v2", "repository", "index"]:
                return JSONResponse([{"name": name, "version": "1", "state": "READY"}])
            case _, ["v2", "models", asked, *_] if asked != name:
                raise _Rejection(404, f'there is no model "{asked}". This server has "{name}"')
            case _, ["v2", "models", _, "versions", "1", *action] | ["v2", "models", _, *action]:
                match request.method, action:
                    case "POST", ["infer"]:
                        return await self._measured(request)
                    case "GET", []:
                        return JSONResponse(self._metadata())
                    case "GET", ["ready"]:
                        return JSONResponse({"name": name, "ready": True})
                    case "GET", ["config"]:
                        return JSONResponse(self._configuration())
        raise _Rejection(404, f"there is no {request.method} /{'/'.join(path)}. Try POST /v2/models/{name}/infer")

    def _metadata(self) -> dict[str, Any]:
        def described(ports: list[Port]) -> list[dict[str, Any]]:
            return [{"name": x.name, "datatype": datatype_of(x.dtype), "shape": dimensions(x)} for x in ports]

        identity = {"name": self._settings.name, "versions": ["1"], "platform": "tensorkiln"}
        return identity | {"inputs": described(self._inputs), "outputs": described(self._outputs)}

    def _configuration(self) -> dict[str, Any]:
        """Triton's form, whose `dims` leave out a batch axis, and whose `max_batch_size` is 0 where there is none."""
        batch = self._settings.max_batch if self._settings.max_batch > 1 else 0

        def described(port: Port) -> dict[str, Any]:
            dims = dimensions(port)[bool(batch) :]
            return {"name": port.name, "data_type": f"TYPE_{datatype_of(port.dtype)}", "dims": dims}

        return {
            "name": self._settings.name,
            "platform": "tensorkiln",
            "max_batch_size": batch,
            "input": [described(port) | {"format": "FORMAT_NONE"} for port in self._inputs],
            "output": [described(port) for port in self._outputs],
        }

    async def _measured(self, request: Request) -> Response:
        start = time.perf_counter()
        try:
            response = await self._infer(request)
        except Exception:
            self._counts["failure"] += 1
            raise
        seconds = time.perf_counter() - start
        bucket = next(bound for bound in _BUCKETS if seconds <= bound)
        self._counts.update({"success": 1, "microseconds": round(seconds * 1e6), f"bucket {bucket}": 1})
        return response

    async def _infer(self, request: Request) -> Response:
        body = await _read_body(request, int(self._settings.max_request_mb * 2**20))
        inference = _protocol.decode(body, request.headers.get(_protocol.JSON_LENGTH), self._inputs, self._outputs)
        results = await self._batcher.submit(inference.inputs)
        body, json_length = _protocol.encode(self._settings.name, inference, results)
        if json_length is None:
            return Response(body, media_type="application/json")
        return Response(body, headers={_protocol.JSON_LENGTH: str(json_length)}, media_type="application/octet-stream")


async def _read_body(request: Request, limit: int) -> bytes:
    def check(size: float) -> None:
        if size > limit:
            raise _Rejection(413, f"the request is over {limit} bytes. Send less, or raise --max-request-mb")

    check(float(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        check(size := size + len(chunk))
    body = b"".join(chunks)
    match request.headers.get("content-encoding", "identity").lower():
        case "identity":
            return body
        case "gzip" | "deflate":
            stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # With 32, it takes either header.
            try:
                body = stream.decompress(body, limit + 1)
            except zlib.error as error:
                raise Error(f"the request cannot be decompressed: {error}") from None
            check(len(body))
            if not stream.eof:
                raise Error("the request cannot be decompressed: it is cut short")
            return body
    raise _Rejection(415, "Content-Encoding must be gzip or deflate")


def _prometheus(model: str, counts: Counter[str]) -> str:
    label = f'model="{model}"'
    lines = [
        "# HELP tensorkiln_requests_total Inference requests that reached a replica.",
        "# TYPE tensorkiln_requests_total counter",
        *(f'tensorkiln_requests_total{{{label},outcome="{each}"}} {counts[each]}' for each in ("success", "failure")),
        "# HELP tensorkiln_runs_total Runs of the engine. A batch is one.",
        "# TYPE tensorkiln_runs_total counter",
        f"tensorkiln_runs_total{{{label}}} {counts['runs']}",
        "# HELP tensorkiln_request_seconds The time that a successful request spent in its replica.",
        "# TYPE tensorkiln_request_seconds histogram",
    ]
    total = 0
    for bound in _BUCKETS:
        total += counts[f"bucket {bound}"]
        lines.append(f'tensorkiln_request_seconds_bucket{{{label},le="{str(bound).replace("inf", "+Inf")}"}} {total}')
    lines.append(f"tensorkiln_request_seconds_sum{{{label}}} {counts['microseconds'] / 1e6}")
    lines.append(f"tensorkiln_request_seconds_count{{{label}}} {total}\n")
    return "\n".join(lines)
