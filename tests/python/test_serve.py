"""The protocol, batching and columns, with no Ray running. NVIDIA's own client is the reference."""

import asyncio
import contextlib
import gzip
import json
import socket
import threading

import httpx2
import ml_dtypes
import numpy as np
import pytest

pytest.importorskip("ray")

import tritonclient.http as triton
import uvicorn
from models import DENSE, LOOKUP, W, dense, identity, rows
from numpy.testing import assert_array_equal
from prometheus_client.parser import text_string_to_metric_families
from starlette.routing import request_response
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import tensorkiln
from tensorkiln.ray._batching import Batcher, check_batch_axis
from tensorkiln.ray._data import run_columns
from tensorkiln.ray._limit import limited
from tensorkiln.ray._server import Server, Settings


@pytest.fixture
def serve(save_model):
    """Gives the address of one replica, behind a plain HTTP server."""
    with contextlib.ExitStack() as stack:

        def start(model, weights=None, **settings):
            engine = tensorkiln.compile(save_model(model, **weights or {}))
            app = request_response(Server(engine, Settings("m", **settings)).respond)
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="error"))
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return f"127.0.0.1:{listener.getsockname()[1]}"

        yield start


def as_input(name, x, binary=True):
    return triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary)


def test_health_metadata_and_metrics(serve):
    address = serve(DENSE, {"w": W}, max_batch=4)
    with triton.InferenceServerClient(address) as client:
        assert [client.is_server_live(), client.is_server_ready(), client.is_model_ready("m", "1")] == [True] * 3
        assert [client.is_model_ready("other"), client.is_model_ready("m", "2")] == [False] * 2
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        assert client.get_model_metadata("m")["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}]
        configuration = client.get_model_config("m")
        assert (configuration["max_batch_size"], configuration["output"][0]["dims"]) == (4, [2])
        assert client.get_model_repository_index()[0]["name"] == "m"
        client.infer("m", [as_input("x", rows(2))])
        with pytest.raises(InferenceServerException, match=r'\[400\] input "x"'):
            client.infer("m", [as_input("x", np.ones((2, 4), "f"))])
    families = text_string_to_metric_families(httpx2.get(f"http://{address}/metrics", trust_env=False).text)
    samples = {(x.name, *list(x.labels.values())[1:]): x.value for family in families for x in family.samples}
    assert samples["tensorkiln_requests_total", "success"] == samples["tensorkiln_requests_total", "failure"] == 1
    assert samples["tensorkiln_request_seconds_bucket", "+Inf"] == 1


def test_binary_json_compressed_and_classified(serve):
    x = rows(5)
    with triton.InferenceServerClient(serve(DENSE, {"w": W})) as client:
        for binary, compression in (True, None), (False, None), (True, "gzip"), (False, "deflate"):
            outputs = [triton.InferRequestedOutput("doubled", binary), triton.InferRequestedOutput("y", not binary)]
            options = {"outputs": outputs, "request_id": "7", "request_compression_algorithm": compression}
            result = client.infer("m", [as_input("x", x, binary)], **options)
            assert_array_equal(result.as_numpy("y"), dense(x), strict=True)
            assert_array_equal(result.as_numpy("doubled"), 2 * x, strict=True)
            assert result.get_response()["id"] == "7"
        best = triton.InferRequestedOutput("doubled", class_count=2)
        result = client.infer("m", [as_input("x", np.float32([[1, 3, 2]]))], outputs=[best])
        assert result.as_numpy("doubled").tolist() == [[b"6.000000:1", b"4.000000:2"]]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "double"])
def test_element_types(serve, dtype):
    x = np.array([0, 1, 7]).astype(getattr(ml_dtypes, dtype, dtype))
    with triton.InferenceServerClient(serve(identity(dtype))) as client:
        for part in x, x[:0]:
            assert client.infer("m", [as_input("x", part)]).as_numpy("y").tobytes() == part.tobytes()


def test_bad_requests_get_a_reason(serve):
    def request(**changes):
        ids = {"name": "ids", "datatype": "INT64", "shape": [1, 2], "data": [[0, 3]]} | changes
        return json.dumps({"inputs": [ids, {"name": "scale", "datatype": "FP32", "shape": [1, 2], "data": [2, 2]}]})

    binary = request(parameters={"binary_data_size": 16})
    length = {"Inference-Header-Content-Length": str(len(binary))}
    cases = [
        ("{", {}, 400, "not JSON"),
        ("[" * 5000, {}, 400, "not JSON"),
        ("[]", {}, 400, "JSON object"),
        ('{"inputs": []}', {}, 400, "is missing"),
        (request(name="idz\ud800"), {}, 400, "no input"),
        (request(name="scale", datatype="FP32"), {}, 400, "twice"),
        (request(datatype="INT32"), {}, 400, "takes INT64"),
        (request(shape=[-1, 2]), {}, 400, "2 sizes"),
        (request(shape=[2**30, 2**30]), {}, 400, "2 elements"),
        (request(data=[0, 1.5]), {}, 400, "fit INT64"),
        (request(data=[0, 2**70]), {}, 400, "fit INT64"),
        (request(data=[[0], [1, 2]]), {}, 400, "evenly nested"),
        (request(data=[0, 9]), {}, 400, "out of range"),
        (request(parameters={"shared_memory_region": "a"}), {}, 400, "no shared memory"),
        (binary + "\0" * 8, length, 400, "8 were sent"),
        (binary + "\0" * 17, length, 400, "1 bytes follow"),
        (binary[:9], length, 400, "at most the body's"),
        ("x", {"Content-Encoding": "gzip"}, 400, "decompressed"),
        ("x", {"Content-Encoding": "br"}, 415, "gzip"),
        (bytes(20_000), {}, 413, "--max-request-mb"),
        (iter([bytes(9_000)] * 2), {}, 413, "--max-request-mb"),
        (gzip.compress(bytes(1_000_000)), {"Content-Encoding": "gzip"}, 413, "--max-request-mb"),
    ]
    with httpx2.Client(base_url=f"http://{serve(LOOKUP, max_request_mb=0.01)}/v2/models/m", trust_env=False) as client:
        for content, headers, status, words in cases:
            response = client.post("infer", content=content, headers=headers)
            assert (response.status_code, words in response.json()["error"]) == (status, True), response.text
        assert client.post("infer", content=request()).json()["outputs"][0]["data"] == [20, 80]


def test_the_proxy_keeps_little_more_than_the_limit():
    messages = iter([*[{"type": "http.request", "body": bytes(10)}] * 100, {"type": "http.disconnect"}])
    kept = []

    async def receive():
        return next(messages)

    async def app(scope, receive, send):
        while body := (await receive()).get("body"):
            kept.extend(body)

    asyncio.run(limited(app, 25)({}, receive, None))
    assert len(kept) == 30


def gathered(run, requests, max_batch):
    """What each request gets when all arrive at once, and the shapes that ran."""
    shapes = []

    def record(inputs):
        shapes.append(next(iter(inputs.values())).shape)
        return run(inputs)

    async def submit_all():
        batcher = Batcher(record, max_batch, max_delay=0.01)
        return await asyncio.gather(*map(batcher.submit, requests), return_exceptions=True)

    return asyncio.run(submit_all()), shapes


def test_requests_of_one_shape_are_joined_and_a_bad_one_fails_alone(build):
    engine = build(LOOKUP)
    sizes = [(1, 2), (2, 3), (2, 2), (9, 2), (1, 3), (1, 2), (1, 2)]
    requests = [{"ids": np.full(size, n % 4), "scale": np.full(size, n, "f")} for n, size in enumerate(sizes)]
    results, shapes = gathered(engine.run, requests, 4)
    assert shapes == [(4, 2), (3, 3), (9, 2), (1, 2)]
    assert gathered(engine.run, requests, 1)[1] == sizes

    requests[2]["ids"][1, 1] = 99
    survivors, _ = gathered(engine.run, requests, 4)
    assert isinstance(survivors.pop(2), tensorkiln.Error)
    for request, result in [
        *zip(requests, results, strict=True),
        *zip(requests[:2] + requests[3:], survivors, strict=True),
    ]:
        if request["ids"].max() < 4:
            assert_array_equal(result["y"], (request["ids"] + 1) * 10 * request["scale"])


def test_outputs_that_do_not_follow_the_batch_are_never_split(build):
    results, _ = gathered(lambda x: {"y": np.tile(x["x"], 2)}, [{"x": np.array([n])} for n in range(2)], 4)
    assert [result["y"].tolist() for result in results] == [[0, 0], [1, 1]]
    with pytest.raises(tensorkiln.Error, match='input "x" is not dynamic'):
        check_batch_axis(build(identity("float", "[3]")))


def test_rows_of_a_data_set_may_differ_in_shape(build):
    engine = build(LOOKUP)
    ids = np.fromiter([np.array([0, 1]), np.array([3]), np.array([2, 2])], object)
    scale = np.fromiter([np.ones(len(row)) for row in ids], object)
    outputs = run_columns(engine, {"ids": ids, "scale": scale})
    assert [row.tolist() for row in outputs["y"]] == [[10, 20], [40], [30, 30]]
    with pytest.raises(tensorkiln.Error, match='no column "scale"'):
        run_columns(engine, {"ids": ids})
