"""A reader for each agent's event log."""
