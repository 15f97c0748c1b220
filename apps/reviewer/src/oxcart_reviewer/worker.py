"""The app for Oxcart's own commands: `oxcart worker oxcart_reviewer.worker:app`."""

from oxcart_reviewer.settings import load_settings
from oxcart_reviewer.steps import Steps

app = Steps(load_settings()).app
