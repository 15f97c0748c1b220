import pytest

from apps.privacy.tests.sample_site import build_export, request_export
from oxcart_privacy.errors import Refused


def test_a_denied_upload_fails_the_export(s3_site, s3):
    s3_site.config["s3"] = s3.settings("reader")
    exports = s3_site.services().exports
    with pytest.raises(Refused, match="AccessDenied"):
        exports.build(export_id := request_export(exports))
    assert exports.get(export_id).status == "FAILED"


def test_a_denied_delete_leaves_the_row_for_the_next_run(s3_site, s3):
    bucket, retention = s3_site.config["files"]["bucket"], s3_site.services().retention
    s3.hold(bucket, "documents/1.txt")
    with pytest.raises(Refused, match="AccessDenied"):
        retention.remove("1")
    assert retention.due().page() == ["1"]

    s3.hold(bucket, "documents/1.txt", "OFF")
    assert retention.remove("1")
    assert "documents/1.txt" not in s3.versions(bucket)


def test_a_denied_delete_changes_no_row_and_the_next_run_takes_every_version(s3_site, s3):
    services = s3_site.services()
    files, archives = (s3_site.config[name]["bucket"] for name in ("files", "exports"))
    s3.admin.put_object(Bucket=files, Key="documents/3.txt", Body=b"second version")
    build_export(services.exports, 3)
    s3.hold(files, "documents/3.txt")
    before = s3_site.all_rows()
    with pytest.raises(Refused, match="AccessDenied"):
        services.erasure.erase(3)
    assert s3_site.all_rows() == before

    s3.hold(files, "documents/3.txt", "OFF")
    assert services.erasure.erase(3)
    assert [key for key in s3.versions(files) if "3" in key] == s3.versions(archives) == []
