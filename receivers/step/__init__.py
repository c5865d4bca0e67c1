"""Judge an agent's step by what it did and not by its exit code, and tell the caller."""
