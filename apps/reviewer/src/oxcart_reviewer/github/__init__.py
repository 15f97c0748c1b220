"""Everything that knows GitHub: its webhooks, its API and its Markdown."""
