"""`tensorkiln serve` and batch inference on a Ray cluster of two nodes, both on this machine's loopback."""

import concurrent.futures
import itertools
import threading
import time

import httpx2
import numpy as np
import pytest

pytest.importorskip("ray")

import psutil  # Ray puts its own on the path.
import ray
import ray.cluster_utils
import tritonclient.http as triton
from models import DENSE, W, dense, rows
from numpy.testing import assert_array_equal
from test_serve import as_input
from tritonclient.utils import InferenceServerException

import tensorkiln.ray
from bench.server import server
from tensorkiln.ray._cluster import private_nodes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with private_nodes():
        nodes = ray.cluster_utils.Cluster()
        try:
            for _ in range(2):
                nodes.add_node(num_cpus=1, include_dashboard=False, object_store_memory=200 << 20)
            with tensorkiln.ray.connect(nodes.address):
                yield nodes.address
        finally:
            nodes.shutdown()


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def listening_hosts():
    """Of the processes that this one started."""
    sockets = [each for child in psutil.Process().children(recursive=True) for each in child.net_connections("tcp")]
    return {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"}


def replicas():
    details = ray.serve.context._get_global_client().get_serve_details()["applications"]["model"]["deployments"]
    return {
        each["actor_name"]: each["node_id"] for each in details["Replica"]["replicas"] if each["state"] == "RUNNING"
    }


def test_killing_a_replica_under_load_gives_no_wrong_answer_and_service_resumes(cluster, save_model):
    outcomes, stop = [], threading.Event()

    def keep_asking(first_seed):
        with triton.InferenceServerClient(address) as client:
            for seed in itertools.count(first_seed):
                x = rows(1 + seed % 3, seed)
                try:
                    assert_array_equal(client.infer("model", [as_input("x", x)]).as_numpy("y"), dense(x))
                    outcomes.append(True)
                except InferenceServerException:
                    outcomes.append(False)
                if stop.wait(0.05):
                    return

    flags = f"--address={cluster}", "--replicas=2", "--max-batch=8", "--max-queue=8", "--max-request-mb=1"
    with server(save_model(DENSE, w=W), *flags) as address, concurrent.futures.ThreadPoolExecutor(64) as pool:
        before = replicas()
        assert len(set(before.values())) == 2
        assert listening_hosts() == {"127.0.0.1"}
        clients = [pool.submit(keep_asking, n * 10**6) for n in range(4)]
        try:
            wait_until(lambda: sum(outcomes) > 20)
            victim = next(iter(before))
            ray.kill(ray.get_actor(victim, "serve"))
            wait_until(lambda: len(replicas().keys() - {victim}) == 2)
            resumed = len(outcomes)
            wait_until(lambda: len(outcomes) > resumed + 40)
        finally:
            stop.set()
        for client in clients:
            client.result()
        assert all(outcomes[-20:])
        print(f"{outcomes.count(False)} of {len(outcomes)} requests failed")

        with httpx2.Client(base_url=f"http://{address}", trust_env=False, timeout=60) as http:
            assert 'outcome="success"} 0' not in http.get("/metrics").text
            assert http.post("/v2/models/model/infer", content=iter([bytes(1 << 20)] * 8)).status_code == 413

            # Bodies that do not arrive fill the replicas, and then the queue.
            def held_back():
                yield b"{"
                release.wait()

            release = threading.Event()
            held = [pool.submit(http.post, "/v2/models/model/infer", content=held_back()) for _ in range(50)]
            time.sleep(5)
            release.set()
            assert {each.result().status_code for each in held} == {400, 503}


def test_batch_inference(cluster, save_model):
    x = rows(100)
    dataset = ray.data.from_items([{"x": row, "number": number} for number, row in enumerate(x)], override_num_blocks=4)
    results = tensorkiln.ray.predict(save_model(DENSE, w=W), dataset, batch_size=16, replicas=2).take_all()
    assert_array_equal(np.stack([row["y"] for row in sorted(results, key=lambda row: row["number"])]), dense(x))
