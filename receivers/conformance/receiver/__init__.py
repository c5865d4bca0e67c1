"""check-receiver.

A `scenario` file becomes `steps`. `playing` sends their `requests` over the `network`, reads the
runs through `control`, and records a `trace`. `judging` compares that trace with the `rules`, in
pure functions, and `report` writes the case's result. `planning` puts the cases together.
"""
