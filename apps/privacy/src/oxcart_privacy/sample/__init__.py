"""A small flat-sharing app to try the service on: its schema, data map, data and routes."""
