"""The app for Oxcart's own commands: `oxcart status oxcart_privacy.worker:app` and so on."""

import os
from pathlib import Path

from oxcart import App
from oxcart_privacy.database import open_engine
from oxcart_privacy.jobs import Jobs
from oxcart_privacy.settings import CONFIG_VARIABLE, DEFAULT_CONFIG, load_settings


def app() -> App:
    settings = load_settings(Path(os.environ.get(CONFIG_VARIABLE, DEFAULT_CONFIG)))
    return Jobs(settings, open_engine(settings)).app
