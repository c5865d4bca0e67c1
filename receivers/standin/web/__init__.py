"""Thin Flask views over the service."""
