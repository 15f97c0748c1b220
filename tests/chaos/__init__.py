"""Runs a mixed workload under random faults, and checks it job by job against a ledger."""
