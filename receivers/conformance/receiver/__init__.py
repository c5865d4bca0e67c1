"""check-receiver.

A `scenario` file becomes `steps`. `playing` sends their `requests` to the `subject` over the
`network`, reads the runs through `control`, and records a `trace`. `judging` compares that trace
with the contract, in pure functions, and `report` writes the case's result. `day` draws its steps
from a seed, and plays many runs at once. `planning` puts the cases together.
"""
