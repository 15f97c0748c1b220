"""Deletes each tenant's expired rows on a schedule, in short transactions."""
