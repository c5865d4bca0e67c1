"""The stand-in for Mai and MB: a Flask app that stores runs and journals their callbacks."""
