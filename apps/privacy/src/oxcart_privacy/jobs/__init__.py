"""The Oxcart app: four queues and two schedules. Every job's arguments are ids."""

from collections.abc import Iterator

import sqlalchemy as sa

from oxcart import App
from oxcart.sqlalchemy import Outbox
from oxcart_privacy.jobs.exports import ExportJobs
from oxcart_privacy.jobs.nightly import schedule_erasure, schedule_retention
from oxcart_privacy.jobs.push import PushJobs
from oxcart_privacy.services import Services, open_services
from oxcart_privacy.settings import Settings


class Jobs:
    def __init__(self, settings: Settings, engine: sa.Engine) -> None:
        def provide() -> Iterator[Services]:
            with open_services(settings, engine) as services:
                yield services

        self.app = App(settings.name)
        self.outbox = Outbox(self.app, engine)
        self.push = PushJobs(self.app, self.outbox, provide, settings.push)
        self.exports = ExportJobs(self.app, self.outbox, provide, settings.mail)
        self.retention = schedule_retention(self.app, provide, self.exports)
        self.erasure = schedule_erasure(self.app, provide)
