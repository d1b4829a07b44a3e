import asyncio
import contextlib
import logging
import re
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import Any

import ray
from ray import serve
from ray._common.network_utils import build_address
from ray.exceptions import RayError
from ray.serve._private import replica as ray_replica
from starlette.requests import Request
from starlette.responses import Response

from .._engine import Engine
from .._error import Error
from .._options import FilePath
from ._batching import check_batch_axis
from ._cluster import Shipment, as_engine, check_positive
from ._limit import LIMIT_VARIABLE
from ._server import Server, Settings

_QUIET = {"enable_access_log": False, "log_level": "WARNING"}


def application(
    model: Engine | FilePath,
    name: str = "model",
    *,
    device: str = "auto",
    replicas: int = 1,
    threads: int | None = None,
    max_batch: int = 1,
    max_delay_ms: float = 0,
    max_queue: int = 256,
    max_request_mb: float = 64,
) -> serve.Application:
    """An application for `ray.serve.run` that speaks the Open Inference Protocol. Ray must be running.

    Args:
        name: The model's name in URLs.
        threads: For each replica on the CPU. By default they share the cores.
        max_batch: If over 1, it says that the first axis is a batch, and requests are joined up to that many rows.
        max_delay_ms: How long a request may wait for others while the engine is idle.
        max_queue: Requests that may wait for a replica. Further ones get status 503.
        max_request_mb: Larger requests get status 413.
    """
    check_positive(replicas=replicas, threads=threads, max_batch=max_batch, max_queue=max_queue)
    check_positive(max_request_mb=max_request_mb, max_delay_ms=max_delay_ms or None)
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise Error(f"the name {name!r} cannot be part of a URL. Use letters, digits, '_', '.' and '-'")
    engine = as_engine(model)
    if max_batch > 1:
        check_batch_axis(engine)
    shipment = Shipment.of(engine, device, replicas, threads)
    tally: Any = serve.deployment(Tally, ray_actor_options={"num_cpus": 0}, logging_config=_QUIET)
    replica: Any = serve.deployment(
        Replica,
        num_replicas=replicas,
        ray_actor_options=shipment.resources,
        max_ongoing_requests=max(2 * max_batch, 8),  # One batch gathers while another runs.
        max_queued_requests=max_queue,
        health_check_period_s=2,
        max_constructor_retry_count=3,
        logging_config=_QUIET,
    )
    bound: serve.Application = replica.bind(
        shipment, Settings(name, max_batch, max_delay_ms, max_request_mb), tally.bind()
    )
    return bound


@contextlib.contextmanager
def serving(
    bound: serve.Application, name: str, host: str, port: int, max_request_mb: float, is_shared: bool
) -> Iterator[None]:
    """Runs an application for the length of a `with`, and leaves a shared cluster as it was."""
    running = serve.context._get_global_client(raise_if_no_controller_running=False)
    if running and (running.http_config.host, running.http_config.port) != (host, port):
        flags = f"--host {running.http_config.host} --port {running.http_config.port}"
        raise Error(f"Ray Serve already runs on this cluster, at another address. To use it, pass {flags}")
    if running and name in serve.status().applications:
        raise Error(f'the cluster already serves "{name}". Stop that first')
    variables = {
        "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "tensorkiln.ray._limit:middleware",
        LIMIT_VARIABLE: str(int(max_request_mb * 2**20)),
        "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",  # Ray's 5 s are too few on a busy machine.
    }
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.WARNING)
    try:
        if not running:
            controller = {"runtime_env": {"env_vars": variables}}
            serve.start("HeadOnly", {"host": host, "port": port}, logging_config=_QUIET, controller_options=controller)
        serve.run(bound, name=name, logging_config=_QUIET)
        yield
    except (RayError, RuntimeError, TimeoutError, serve.exceptions.RayServeException) as error:
        raise Error(f"Ray Serve could not start the model: {error}") from None
    finally:
        if running or not is_shared or set(serve.status().applications) - {name}:
            serve.delete(name)
        else:
            serve.shutdown()


def _bind_to_own_node() -> None:
    """Once a deployment is constructed, Ray opens its gRPC port on every interface, and no option says otherwise."""
    add_port, own = ray_replica.add_port_to_grpc_server, build_address(ray.util.get_node_ip_address(), 0)
    ray_replica.add_port_to_grpc_server = lambda server, at: add_port(server, own if at == "[::]:0" else at)


class Tally:
    """Adds up the replicas' metrics. Those of a replica that has died stay, so that no counter falls."""

    def __init__(self) -> None:
        _bind_to_own_node()
        self._counts: dict[str, Counter[str]] = {}

    async def report(self, replica: str, counts: Counter[str]) -> Counter[str]:
        self._counts[replica] = self._counts.get(replica, counts) | counts
        return sum(self._counts.values(), Counter())


class Replica(Server):
    def __init__(self, shipment: Shipment, settings: Settings, tally: Any) -> None:
        _bind_to_own_node()
        super().__init__(shipment.open(), settings)
        self._tally = tally
        self._identity = uuid.uuid4().hex
        self._reporter: asyncio.Task[None] | None = None

    async def __call__(self, request: Request) -> Response:
        self._reporter = self._reporter or asyncio.create_task(self._keep_reporting())
        return await self.respond(request)

    async def total_counts(self) -> Counter[str]:
        total: Counter[str] = await self._tally.report.remote(self._identity, self.counts())
        return total

    async def _keep_reporting(self) -> None:
        reported: Counter[str] = Counter()
        while True:
            await asyncio.sleep(1)
            with contextlib.suppress(RayError):  # Ray restarts the tally, and the next report makes up for this one.
                if (counts := self.counts()) != reported:
                    await self.total_counts()
                    reported = counts
