"""check-sender: drive a sender through stories, and judge what it sent."""
