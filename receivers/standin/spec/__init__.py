"""The contract by example. It is generated from the rule tables, and its examples are run."""
