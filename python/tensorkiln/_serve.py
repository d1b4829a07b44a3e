"""`tensorkiln serve`. Ray is imported late, so that help and mistakes come at once."""

import argparse
import contextlib
import json
import re
import signal
import socket
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from ._engine import compile
from ._error import Error


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tensorkiln serve",
        description="Serve a model over HTTP with the Open Inference Protocol (KServe v2), on Ray Serve.",
        epilog="Example: tensorkiln serve model.kiln --max-batch 32 --replicas 2",
    )
    add = parser.add_argument
    add("model", help="a model or an engine file")
    add("--name", help="the model's name in URLs; by default the file's")
    add("--host", default="127.0.0.1", help="default: %(default)s. There is no authentication, so widen it with care")
    add("--port", type=int, default=8000, help="default: %(default)s")
    add("--address", help="of a Ray cluster to join; by default a private one is started")
    add("-d", "--device", choices=["auto", "cpu", "cuda"], default="auto", help="auto takes the cluster's GPUs, if any")
    add("-p", "--precision", help="by default an engine's own, else fp32")
    add("-t", "--threads", type=int, help="for each replica on the CPU; by default they share the cores")
    add("--replicas", type=int, default=1, help="default: %(default)s")
    add("--max-batch", type=int, default=1, metavar="ROWS", help="the first axis is a batch: join requests up to ROWS")
    add("--max-delay-ms", type=float, default=0, metavar="MS", help="how long to wait for a batch to fill; default: 0")
    add("--max-queue", type=int, default=256, metavar="N", help="requests that may wait; default: %(default)s")
    add("--max-request-mb", type=float, default=64, metavar="MB", help="default: %(default)s")
    add("--json", action="store_true", help="once ready, print the address as a line of JSON")
    return parser


def _check_port(host: str, port: int) -> None:
    try:
        if port == 0:
            raise OverflowError("name a port")
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise Error(f"cannot listen on {host} at port {port}: {error}") from None


def _serve(options: argparse.Namespace) -> None:
    if options.address is None:
        _check_port(options.host, options.port)
    # A cluster's devices need not be on this machine, and an engine file loads on any.
    engine = compile(options.model, "auto" if options.address else options.device, options.precision)
    try:
        from .ray import application, connect
        from .ray._deployment import serving
    except ImportError as error:
        raise Error(f"{error}. Serving needs Ray: install tensorkiln with the extra [ray]") from None

    name = options.name or re.sub(r"^\W|[^\w.-]", "_", Path(options.model).absolute().stem, flags=re.ASCII)
    passed = "device", "replicas", "threads", "max_batch", "max_delay_ms", "max_queue", "max_request_mb"
    results = sys.stdout
    with contextlib.redirect_stdout(sys.stderr), connect(options.address):
        for stop in signal.SIGTERM, signal.SIGHUP:  # After Ray has set its own.
            signal.signal(stop, signal.default_int_handler)
        bound = application(engine, name, **{key: getattr(options, key) for key in passed})
        del engine
        with serving(bound, name, options.host, options.port, options.max_request_mb, bool(options.address)):
            url = f"http://{f'[{options.host}]' if ':' in options.host else options.host}:{options.port}"
            ready = {"url": url, "model": name, "replicas": options.replicas}
            words = f"Serving at {url}/v2/models/{name}. Ctrl-C stops it."
            print(json.dumps(ready) if options.json else words, file=results, flush=True)
            while True:
                time.sleep(1)


def main(arguments: Sequence[str]) -> int:
    try:
        _serve(_parser().parse_args(arguments))
    except Error as error:
        print(f"tensorkiln: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        pass
    return 0
