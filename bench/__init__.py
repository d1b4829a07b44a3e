"""Times tensorkiln beside its peers: `python -m bench --help`."""
