"""Ray's proxy reads a whole body while its request waits for a replica. This stops it just past the limit."""

import os

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LIMIT_VARIABLE = "TENSORKILN_MAX_REQUEST_BYTES"


def middleware() -> list[Middleware]:
    return [Middleware(limited, limit=int(os.environ[LIMIT_VARIABLE]))]


def limited(app: ASGIApp, limit: int) -> ASGIApp:
    """What is passed on is still over the limit, so the replica refuses it."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def receive_within_limit() -> Message:
            nonlocal size
            message = await receive()
            while size > limit and message["type"] == "http.request":
                message = await receive()
            size += len(message.get("body", b""))
            return message

        await app(scope, receive_within_limit, send)

    return call
