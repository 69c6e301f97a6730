"""Lets a profile take the DuckDB instance of one that is gone. Starting another costs a fifth of a small test."""

import weakref
from collections import defaultdict

from opscope_engine.core.options import default_memory_bytes
from opscope_engine.store.instances import connect_for_queries


def recycling(spills):
    """In place of `connect_for_queries`. Live profiles share nothing, and one with its own memory limit is as ever."""
    idle, usual_limit_bytes = defaultdict(list), default_memory_bytes()

    def connect(threads, memory_limit_bytes, spill_dir):
        if memory_limit_bytes != usual_limit_bytes:
            return connect_for_queries(threads, memory_limit_bytes, spill_dir)
        try:
            instance = idle[threads].pop().execute("DROP SCHEMA results CASCADE; CREATE SCHEMA results")
        except IndexError:
            instance = connect_for_queries(threads, memory_limit_bytes, spills / spill_dir.parent.name)
        connection = instance.cursor()
        weakref.finalize(connection, idle[threads].append, instance)
        return connection

    return connect
