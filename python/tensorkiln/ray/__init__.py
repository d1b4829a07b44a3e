"""Serving on Ray Serve, and batch inference on Ray Data. It needs the extra `[ray]`."""

from ._cluster import connect
from ._data import predict
from ._deployment import application

__all__ = ["application", "connect", "predict"]
