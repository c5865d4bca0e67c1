"""Reference receivers for Tobatsu's callbacks to Mai and MB.

This module imports nothing, because pytest loads it in every project that installs this package.
"""

__version__ = "0.2.0"
