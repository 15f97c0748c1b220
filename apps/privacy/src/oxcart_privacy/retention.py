"""Deletes the files of documents that were decided long enough ago."""

from datetime import timedelta

import sqlalchemy as sa

from oxcart_privacy.database import now
from oxcart_privacy.datamap import Catalog, parse_key
from oxcart_privacy.errors import ConfigError
from oxcart_privacy.paging import DueRows
from oxcart_privacy.settings import Retention
from oxcart_privacy.storage import Storage


class DocumentRetention:
    def __init__(
        self, engine: sa.Engine, catalog: Catalog, rule: Retention, files: Storage
    ) -> None:
        self._engine = engine
        self._files = files
        self._period = timedelta(days=rule.days)
        documents = catalog.table("retention.table", rule.table)
        self._decided_at = catalog.time_column("retention.decided_at", documents, rule.decided_at)
        upload = catalog.column("retention.upload", documents, rule.upload)
        if len(upload.foreign_keys) != 1:
            raise ConfigError(f"retention.upload: {upload} must be a foreign key to the uploads")
        (reference,) = upload.foreign_keys
        self._is_of_upload = upload == reference.column
        self._uploads = uploads = reference.column.table
        self._key = catalog.primary_key("retention.upload", uploads)
        self._file = catalog.column("retention.upload_file", uploads, rule.upload_file)
        self._deleted_at = catalog.time_column(
            "retention.upload_deleted_at", uploads, rule.upload_deleted_at
        )

    def due(self) -> DueRows:
        return DueRows(self._engine, self._key, self._is_due())

    def remove(self, upload_id: str) -> bool:
        """False if the upload is no longer due."""
        is_it = self._key == parse_key(self._key, upload_id)
        with self._engine.connect() as connection:
            row = connection.execute(sa.select(self._file).where(is_it, self._is_due())).first()
        if row is None:
            return False
        # The file first: a row marked deleted is never visited again.
        if key := row[0]:
            self._files.delete(key)
        with self._engine.begin() as connection:
            connection.execute(
                self._uploads.update().where(is_it).values(self._deleted_at.set_to_now())
            )
        return True

    def _is_due(self) -> sa.ColumnElement[bool]:
        is_old = self._decided_at.before(now() - self._period)
        is_needed = self._decided_at.column.is_(None) | ~is_old
        documents = sa.exists().where(self._is_of_upload)
        # One upload can back several documents, and stays while any of them needs it.
        has_expired = documents.where(is_old) & ~documents.where(is_needed)
        return self._deleted_at.column.is_(None) & has_expired
