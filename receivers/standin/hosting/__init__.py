"""Serve the app: waitress on a thread that can be stopped, the log, and process settings."""
