"""Background jobs for Python services, on SQLite or Redis."""
