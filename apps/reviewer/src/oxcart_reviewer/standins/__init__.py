"""Loopback stand-ins for GitHub, the model, Slack and Teams, for the demo, tests and benchmark."""
