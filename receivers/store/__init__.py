"""Runs and their journal, on SQLite or PostgreSQL."""

from receivers.store.queries import Store

__all__ = ["Store"]
