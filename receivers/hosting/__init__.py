"""Serve a WSGI app on waitress, from a thread that can be stopped."""

from receivers.hosting.listener import Listener

__all__ = ["Listener"]
