"""What the receivers can do, without HTTP."""
