"""The contract by example. Everything here is drawn from the rule tables and the scenarios."""
