"""Takes the sample app through each of the four queues, and prints what happened."""

import io
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from oxcart_privacy.demo.deployment import Deployment
from oxcart_privacy.demo.standins import FcmStandIn, ResendStandIn, fcm_error
from oxcart_privacy.sample.install import install


def run_tour() -> None:
    with TemporaryDirectory() as name, FcmStandIn() as fcm, ResendStandIn() as resend:
        home = Path(name)
        variables = {
            "OXCART_URL": f"sqlite:///{home / 'jobs.db'}",
            "PRIVACY_PUSH__ENDPOINT": fcm.url,
            "PRIVACY_PUSH__KEY_FILE": str(fcm.write_key_file(home / "fcm.json")),
            "PRIVACY_PUSH__THROTTLE_SECONDS": "2",
            "PRIVACY_PUSH__RETRY_SECONDS": "0.2",
            "PRIVACY_MAIL__ENDPOINT": resend.url,
            "PRIVACY_MAIL__API_KEY": resend.api_key,
        }
        with Deployment(install(home), variables) as service:
            print("Starting the API and a worker, with local stand-ins for FCM and Resend.")
            service.start("api")
            service.start("worker")
            service.wait_for_api()
            _push(service, fcm, home)
            _export(service, resend)
            _retention(service, home)
            _erasure(service, home)


def _push(service: Deployment, fcm: FcmStandIn, home: Path) -> None:
    def all_delivered() -> bool:
        listed = service.as_admin("GET", "/admin/notifications?user_id=2").json()
        return all(notification["status"] != "PENDING" for notification in listed)

    print("\npush-delivery: user 2 has a phone, a tablet whose first push fails, and an old phone.")
    for address in "tablet", "old-phone":
        service.as_user(2, "POST", "/me/devices", address=address, kind="fid")
    fcm.next_answers["tablet"].append(fcm_error(503, "UNAVAILABLE"))
    fcm.next_answers["old-phone"].append(fcm_error(404, "UNREGISTERED"))
    service.as_user(1, "POST", "/messages", recipient_id=2, body="Hello")
    service.wait_for(all_delivered)

    print("  After one message come five more, a match and a warning.")
    for _ in range(5):
        service.as_user(1, "POST", "/messages", recipient_id=2, body="Hello again")
    service.as_user(1, "POST", "/likes", user_id=2)
    service.as_user(2, "POST", "/likes", user_id=1)
    service.as_admin("POST", "/admin/warnings", user_id=2, reason="Spam")
    service.wait_for(all_delivered)
    for address in "phone-2", "tablet":
        print(f"  {address} shows: {'; '.join(fcm.texts(address))}")
    left = _query(home, "SELECT address FROM devices WHERE user_id = 2 ORDER BY id")
    print(f"  Devices left: {', '.join(address for (address,) in left)}")


def _export(service: Deployment, resend: ResendStandIn) -> None:
    answer = service.as_user(1, "GET", "/me/export")
    print(f"\ngdpr-export: GET /me/export answered {answer.status_code} {answer.json()['status']}.")
    (email,) = service.wait_for(lambda: list(resend.sent.values()))
    link = next(word for word in email["text"].split() if word.startswith("http"))
    with zipfile.ZipFile(io.BytesIO(service.http.get(link).content)) as archive:
        print(f"  {email['to'][0]} got a link to a ZIP of:")
        print(*(f"    {name}" for name in archive.namelist()), sep="\n")


def _retention(service: Deployment, home: Path) -> None:
    print("\nretention-cleanup: document 1 was decided 45 days ago, document 2 five days ago.")
    _run(service, "retention", home)
    deleted = _query(home, "SELECT id FROM uploads WHERE deleted_at IS NOT NULL")
    print(f"  Uploads marked deleted: {[upload_id for (upload_id,) in deleted]}")


def _erasure(service: Deployment, home: Path) -> None:
    print("\ngdpr-erasure: user 3 left 40 days ago, user 4 ten days ago.")
    _run(service, "erasure", home)
    left = _query(home, "SELECT id, email, erased_at FROM users WHERE deleted_at IS NOT NULL")
    for user_id, email, erased_at in left:
        print(f"  User {user_id}: email {email}, {'erased' if erased_at else 'not erased'}")


def _run(service: Deployment, schedule: str, home: Path) -> None:
    def stored() -> set[str]:
        return {path.relative_to(home).as_posix() for path in home.glob("files/*/*")}

    before = stored()
    state = service.run(schedule)["state"]
    print(f"  The run is {state}. Files deleted: {', '.join(sorted(before - stored()))}")


def _query(home: Path, sql: str) -> list[Any]:
    with closing(sqlite3.connect(home / "app.db")) as connection:
        return connection.execute(sql).fetchall()
