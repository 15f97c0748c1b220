"""The app for Oxcart's own commands: `oxcart serve oxcart_cleanup.service:app`."""

from oxcart_cleanup.jobs import build_jobs
from oxcart_cleanup.policy import load_policy

app = build_jobs(load_policy()).app
