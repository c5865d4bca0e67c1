"""Compare an export of tasks with an export of runs, and find the runs that disagree."""
