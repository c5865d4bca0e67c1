"""Check a sender or a receiver against the contract. Receivers are seen only over HTTP."""
