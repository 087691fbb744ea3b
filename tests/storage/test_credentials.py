"""Credentials from a container's provider and from an EC2 role. Both are mocks on loopback, and so is S3."""

import json
import pickle
import re
import time
import types
from datetime import UTC, datetime, timedelta

import pytest
from support import servers

from shardmill.errors import DeniedError, StoreError, TransientError
from shardmill.storage import s3_credentials
from shardmill.storage.locations import open_folder


@pytest.fixture
def cloud(s3_through, monkeypatch, tmp_path):
    """A provider that fails its next `outage` requests, and a bucket that answers with the key that signed."""
    state = types.SimpleNamespace(outage=0, delay=0, minutes=60, issued=0, asked=0)

    class Provider(servers.Handler):
        def do_GET(self):
            state.asked += 1
            time.sleep(state.delay)
            if state.outage:
                state.outage -= 1
                return self.reply(503)
            if self.path.endswith(("/token", "/security-credentials/")):
                return self.reply(200, b"name")
            state.issued += 1
            keys = {"AccessKeyId": f"KEY{state.issued}", "SecretAccessKey": servers.SECRET, "Token": "token"}
            expiry = (datetime.now(UTC) + timedelta(minutes=state.minutes)).strftime("%Y-%m-%dT%H:%M:%SZ")
            return self.reply(200, json.dumps(keys | {"Expiration": expiry}).encode())

        do_PUT = do_GET

    class Bucket(servers.Handler):
        def do_GET(self):
            signed = re.search(r"Credential=(\w+)", self.headers.get("Authorization", ""))
            if signed or self.path.endswith("/public"):
                return self.reply(200, signed[1].encode() if signed else b"unsigned")
            return self.reply(403, b"<Error><Code>AccessDenied</Code></Error>")

    def on(kind):
        address = f"http://127.0.0.1:{provider}"
        if kind == "ec2":
            monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", address)
            monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
        else:
            monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{address}/keys")
        return state

    with servers.serving(Provider) as provider, servers.serving(Bucket) as bucket:
        state.folder = open_folder(s3_through(bucket).store)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.delenv(name)
        for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
            monkeypatch.setenv(name, str(tmp_path / "none"))
        monkeypatch.setenv("SHARDMILL_S3_TEST", str(tmp_path))  # A port may come again, and what was learnt with it.
        yield on


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ec2", "container"])
def test_a_provider_that_is_away_at_first_is_waited_for(cloud, kind):
    aws = cloud(kind)
    aws.outage = 4
    assert aws.folder.read("a") == b"KEY1"


@pytest.mark.slow
def test_keys_are_renewed_across_an_outage_and_no_request_goes_unsigned(cloud):
    aws = cloud("container")
    aws.minutes = 1
    assert aws.folder.read("public").startswith(b"KEY")
    aws.outage, aws.minutes, issued = 4, 60, aws.issued
    assert aws.folder.read("public") == f"KEY{issued + 1}".encode()


@pytest.mark.slow
def test_a_metadata_service_gets_more_than_botocores_second(cloud):
    aws = cloud("ec2")
    aws.delay = 1.2
    assert aws.folder.read("a").startswith(b"KEY")


def test_a_process_that_found_none_is_not_anonymous_for_good(cloud, monkeypatch):
    monkeypatch.setattr(s3_credentials, "_SEARCH_SECONDS", 0)
    aws = cloud("ec2")
    aws.outage = 10**6
    with pytest.raises(DeniedError, match="No AWS credentials were found"):
        aws.folder.read("a")
    aws.outage = 0
    assert aws.folder.read("a") == b"KEY1"


def test_a_public_bucket_does_not_cost_a_search_each_time(cloud, monkeypatch):
    monkeypatch.setattr(s3_credentials, "_SEARCH_SECONDS", 0)
    aws, asked = cloud("ec2"), []
    aws.outage = 10**6
    for _ in range(2):
        assert aws.folder.read("public") == b"unsigned"
        with pytest.raises(DeniedError):
            aws.folder.read("a")
        asked.append(aws.asked)
    assert asked[0] == asked[1]


@pytest.mark.slow
def test_a_provider_that_stays_away_is_named(cloud, monkeypatch):
    monkeypatch.setenv("SHARDMILL_S3_PATIENCE", "0")
    aws = cloud("container")
    aws.outage = 10**6
    with pytest.raises(TransientError, match="provider of AWS credentials gave none"):
        aws.folder.read("public")


def test_a_profile_that_is_not_there_is_not_waited_for(cloud, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "absent")
    with pytest.raises(StoreError, match="ProfileNotFound"):
        cloud("container").folder.read("a")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ec2", "container"])
def test_workers_borrow_the_keys_and_no_other_pickle_has_them(cloud, pools, kind):
    aws = cloud(kind)
    assert aws.folder.read("a") == pools.workers.call(aws.folder.read, "a") == b"KEY1"
    assert aws.issued == 1
    assert servers.SECRET.encode() not in pickle.dumps(aws.folder)


def test_a_worker_whose_loan_has_ended_asks_for_itself(cloud, pools, monkeypatch):
    monkeypatch.setattr(s3_credentials, "_LOAN_SECONDS", 0)
    aws = cloud("ec2")
    assert aws.folder.read("a") == b"KEY1"
    aws.outage = 2
    assert pools.workers.call(aws.folder.read, "public") == b"KEY2"
