"""The oxcart-privacy command."""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import uvicorn
from cyclopts import App, Parameter

from oxcart import OxcartError, StoreUnavailable
from oxcart_privacy.auth import Authenticator, issue_token
from oxcart_privacy.database import open_engine
from oxcart_privacy.errors import ConfigError
from oxcart_privacy.jobs import Jobs
from oxcart_privacy.sample.install import install
from oxcart_privacy.services import open_services
from oxcart_privacy.settings import CONFIG_VARIABLE, DEFAULT_CONFIG, load_settings

cli = App(name="oxcart-privacy", help="Push notifications, retention, data export and erasure.")
Config = Annotated[Path, Parameter(env_var=CONFIG_VARIABLE, help="The TOML file.")]


@cli.command
def demo() -> None:
    """Run the API and a worker on a sample app, with local stand-ins for FCM and Resend."""
    from oxcart_privacy.demo.tour import run_tour

    run_tour()


@cli.command
def init(directory: Path = Path(), /) -> None:
    """Create a configuration and a sample app with four users."""
    print(f"Wrote {install(directory)}. Next to it, start the api and a worker.")


@cli.command
def check(*, config: Config = DEFAULT_CONFIG) -> None:
    """Check the configuration against the database and storage, and show what is due."""
    settings = load_settings(config)
    with open_services(settings, open_engine(settings), create_tables=False) as services:
        uploads = services.retention.due().count() if services.retention else 0
        users = services.erasure.due().count()
    print(f"The data map matches the database, with {len(settings.tables) + 1} tables.")
    print("Push:", "FCM" if settings.push.key_file else "recorded only, without push.key_file")
    print("Email:", "Resend" if settings.mail.api_key else "none, without mail.api_key")
    print(f"Uploads due for deletion: {uploads}")
    print(f"Users due for erasure: {users}")


@cli.command
def api(*, config: Config = DEFAULT_CONFIG, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serve the HTTP API."""
    from oxcart_privacy.api.app import create_api
    from oxcart_privacy.api.context import Context

    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    settings = load_settings(config)
    auth = Authenticator(settings.auth)
    engine = open_engine(settings)
    with open_services(settings, engine) as services:
        jobs = Jobs(settings, engine)
        try:
            jobs.app.admin.counts()  # A wrong REDIS_URL stops the start. An outage need not.
        except StoreUnavailable as error:
            logging.warning("Jobs will wait in the outbox: %s", error)
        # An access log would hold the download links' tokens.
        uvicorn.run(
            create_api(Context(services, jobs, auth)), host=host, port=port, access_log=False
        )


@cli.command
def worker(
    *options: Annotated[str, Parameter(allow_leading_hyphen=True)], config: Config = DEFAULT_CONFIG
) -> None:
    """Run the four queues and the schedules.

    Parameters
    ----------
    options
        Passed to `oxcart worker`, such as --processes 2, --queue gdpr-export or --burst.
    """
    settings = load_settings(config)
    engine = open_engine(settings)
    with open_services(settings, engine):  # So that a mistake stops the start, not the first job.
        engine.dispose()
    command = [sys.executable, "-m", "oxcart", "worker", "oxcart_privacy.worker:app", *options]
    os.execve(sys.executable, command, os.environ | {CONFIG_VARIABLE: str(config.absolute())})


@cli.command
def token(user_id: str, /, *, config: Config = DEFAULT_CONFIG) -> None:
    """Print a JWT that acts as a user for an hour."""
    print(issue_token(load_settings(config).auth, user_id))


def main() -> None:
    try:
        cli()
    except (ConfigError, OxcartError) as error:
        sys.exit(str(error))
