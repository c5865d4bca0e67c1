"""The reference sender: what Tobatsu has agreed to do when a task ends."""
