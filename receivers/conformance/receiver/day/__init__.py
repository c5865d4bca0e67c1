"""The busy day: many open runs, and callbacks that a seed draws for them.

The day goes in rounds. In each, a run gets one callback, several at once, or none. All of a round's
callbacks are sent together, and then every run is read. So the model knows what each run must be,
whatever the order in which the receiver took the requests.

`drawing` chooses the callbacks, `sending` sends a round of them, and `playing` fills the `history`.
`judging` finds the breaches in it, and `report` tells them.
"""
