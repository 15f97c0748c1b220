"""A real S3 server on loopback: SeaweedFS, which checks signatures and keeps versions."""

import json
import os
import socket
import subprocess
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.waiting import wait_until

RIGHTS = {
    "admin": ["Admin", "Read", "Write", "List"],
    "app": ["Read", "Write", "List"],
    "reader": ["Read", "List"],
}


class S3Server:
    def __init__(self, url):
        self.url = url
        self.admin = boto3.Session().client(
            "s3",
            endpoint_url=url,
            region_name="us-east-1",
            aws_access_key_id="admin",
            aws_secret_access_key="admin-secret",
            config=Config(defaults_mode="standard", retries={"total_max_attempts": 1}),
        )

    def wait_until_ready(self):
        wait_until(self.admin.list_buckets, 90, ignoring=(BotoCoreError, ClientError), interval=0.1)

    def settings(self, identity="app"):
        secret = f"{identity}-secret"
        return {"endpoint": self.url, "access_key_id": identity, "secret_access_key": secret}

    def new_bucket(self, *, versioned=True):
        name = f"test-{uuid.uuid4().hex}"
        self.admin.create_bucket(Bucket=name, ObjectLockEnabledForBucket=versioned)
        return name

    def hold(self, bucket, key, status="ON"):
        """A legal hold makes the server deny deleting the key."""
        self.admin.put_object_legal_hold(Bucket=bucket, Key=key, LegalHold={"Status": status})

    def versions(self, bucket):
        """The key of every version and delete marker."""
        found = self.admin.list_object_versions(Bucket=bucket)
        return sorted(v["Key"] for v in found.get("Versions", []) + found.get("DeleteMarkers", []))


@contextmanager
def running_s3(executable, home):
    identities = [
        {
            "name": name,
            "actions": actions,
            "credentials": [{"accessKey": name, "secretKey": f"{name}-secret"}],
        }
        for name, actions in RIGHTS.items()
    ]
    (home / "identities.json").write_text(json.dumps({"identities": identities}))
    parts = ["master", "volume", "filer", "s3"]
    ports = _free_ports([f"{part}.port{suffix}" for part in parts for suffix in ("", ".grpc")])
    command = [executable, "server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3", "-s3.config=identities.json", "-s3.port.iceberg=0", "-volume.max=200"]
    command += [f"-{option}={port}" for option, port in ports.items()]
    one_volume_a_bucket = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    with (home / "server.log").open("wb") as log:
        process = subprocess.Popen(
            command, cwd=home, stdout=log, stderr=log, env=os.environ | one_volume_a_bucket
        )
    try:
        yield S3Server(f"http://127.0.0.1:{ports['s3.port']}")
    finally:
        process.kill()
        process.wait()
        for port in ports.values():
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink()


def _free_ports(names):
    with ExitStack() as stack:
        probes = {name: stack.enter_context(socket.socket()) for name in names}
        for probe in probes.values():
            probe.bind(("127.0.0.1", 0))
        return {name: probe.getsockname()[1] for name, probe in probes.items()}
