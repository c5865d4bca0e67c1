"""Runs and their journal, on SQLite or PostgreSQL."""

from receivers.standin.store.queries import Store

__all__ = ["Store"]
