"""Compare Tobatsu's tasks with the receivers' runs, and find the runs that disagree."""
