"""Reference receivers for Tobatsu's callbacks to Mai and MB.

This module imports nothing: the pytest plugin loads it in every test run of whoever installs us.
"""

__version__ = "0.1.0"
