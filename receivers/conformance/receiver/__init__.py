"""check-receiver: send callbacks to a receiver, and judge what it did."""
