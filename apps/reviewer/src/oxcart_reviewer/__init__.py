"""A pull-request reviewer: a GitHub webhook in, one review and a chat message out."""
