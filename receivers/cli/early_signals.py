"""Hold back the signals that cancel `run-step` until it can report them.

Importing our libraries takes over 100 ms, and a signal in that time would leave the caller's run
open. So this module is imported first. `Cancellation.listen` lets the signals through.
"""

import signal
import sys

if sys.argv[1:2] == ["run-step"]:
    signal.pthread_sigmask(
        signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP)
    )
