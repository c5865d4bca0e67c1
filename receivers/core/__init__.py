"""What one callback does to one run. There is no I/O here, and there are no locks."""
