class Error(Exception):
    """Every failure of tensorkiln. The message says where, what and what to do."""

    __module__ = "tensorkiln"


class OutOfMemoryError(Error):
    """On a device, at the memory limit or at the caller's allocator. The engine still works."""

    __module__ = "tensorkiln"


class PrecisionError(Error):
    """An enqueued run met a value too large for its precision, so its outputs are wrong."""

    __module__ = "tensorkiln"


class CancelledError(Error):
    """A run's `cancel` was set while a model's loop ran. The engine still works."""

    __module__ = "tensorkiln"
