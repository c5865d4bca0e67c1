"""The stand-in's control API, as both the stand-in and its client see it."""
