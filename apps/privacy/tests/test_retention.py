from datetime import timedelta, timezone

import pytest

from apps.privacy.tests.sample_site import days_ago
from oxcart_privacy.database import now

DELETED = "SELECT id FROM uploads WHERE deleted_at IS NOT NULL"


def decide(site, document, at):
    site.sql("UPDATE tenancy_documents SET decided_at = :at WHERE id = :id", at=at, id=document)


def test_only_documents_decided_over_thirty_days_ago_lose_their_file(site):
    retention = site.services().retention
    assert retention.due().page() == ["1"]
    assert [retention.remove(id) for id in ("1", "1", "2", "3")] == [True, False, False, False]
    assert site.column(DELETED) == [1]
    assert site.stored("files/documents") == ["2.txt", "3.txt", "4.txt"]
    assert retention.due().count() == 0


def test_the_cutoff_respects_a_times_offset(site):
    cutoff, minutes = now() - timedelta(days=30), timedelta(minutes=10)
    decide(site, 2, (cutoff + minutes).astimezone(timezone(timedelta(hours=-11))).isoformat())
    decide(site, 3, (cutoff - minutes).astimezone(timezone(timedelta(hours=13))).isoformat())
    due = site.services().retention.due()
    assert (due.page(), due.page(after="1")) == (["1", "3"], ["3"])


@pytest.mark.parametrize("decided_at", [None, days_ago(1)], ids=["undecided", "recent"])
def test_an_upload_stays_while_another_document_needs_it(site, decided_at):
    decide(site, 2, decided_at)
    site.sql("UPDATE tenancy_documents SET upload_id = 1 WHERE id = 2")
    assert not site.services().retention.remove("1")
