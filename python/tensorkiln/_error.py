class Error(Exception):
    """Every failure of tensorkiln. The message says where, what and what to do."""

    __module__ = "tensorkiln"
