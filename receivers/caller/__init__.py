"""Play the caller: hand a task to a platform, as Mai and MB do, and bind its task id."""
