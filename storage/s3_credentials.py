"""The keys that sign requests to S3, or the finding that there are none.

botocore's chain ends at EC2's metadata service, where "this is no EC2 machine" and "it did not answer in time" look
alike. So the first look is quick, and requests go unsigned. Only when S3 refuses one is the search made with patience.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shardmill.errors import StoreError

CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
_SEARCH_SECONDS = 6
_METADATA_TIMEOUT = 3
_LOAN_SECONDS = 300
_PASSING = ("Throttling", "TooManyRequests", "IDPCommunicationError")


class ProviderAway(Exception):
    """What gives out the keys has failed in a way that may pass."""


@dataclass(frozen=True, repr=False)
class AccessKeys:
    """Keys as AWS gives them. Only temporary ones have a `token`."""

    access: str
    secret: str
    token: str | None


@dataclass(frozen=True)
class Loan:
    """Temporary keys for a child process, which then need not ask their provider `until` that time."""

    keys: AccessKeys
    until: float


class Credentials:
    """One process's credentials, which its threads share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._found: Any = None
        self._loan: Loan | None = None
        self._exist = False
        self._looked = False
        self._searched = float("-inf")

    def keys(self) -> AccessKeys | None:
        """The keys to sign with now. Once there have been any, it is never None."""
        if self._found is None and self._loan and time.time() < self._loan.until:
            return self._loan.keys
        with self._lock:
            if self._found is None and (self._exist or not self._looked):
                self._look()
            if self._found is None and self._exist:
                raise ProviderAway
            found = self._found
        if found is None:
            return None
        try:
            with _explained():
                return AccessKeys(*found.get_frozen_credentials()[:3])
        except ProviderAway:
            self._found = None  # The next look is a patient one.
            raise

    def search(self, unless_since: float) -> bool:
        """Look again, unless a search has ended since that `time.monotonic`. Returns whether there are any now."""
        with self._lock:
            if not self._exist and self._searched < unless_since:
                may_be_ec2 = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "true"
                deadline = time.monotonic() + _SEARCH_SECONDS * may_be_ec2
                while not self._look() and time.monotonic() < deadline:
                    time.sleep(0.5)
                self._searched = time.monotonic()
            return self._exist

    def _look(self) -> bool:
        import botocore.session

        with _explained():
            session = botocore.session.Session()
            if self._looked or self._exist:
                timeout = max(_METADATA_TIMEOUT, session.get_config_variable("metadata_service_timeout"))
                session.set_config_variable("metadata_service_timeout", timeout)
            self._found = session.get_credentials()
        self._looked = True
        self._exist |= self._found is not None
        return self._exist

    def lend(self) -> Loan | None:
        """Keys that came from a provider and will outlast a loan. Fixed ones cost a child nothing to find."""
        found = self._found
        with contextlib.suppress(ProviderAway, StoreError), _explained():
            if hasattr(found, "refresh_needed"):
                keys = AccessKeys(*found.get_frozen_credentials()[:3])
                if not found.refresh_needed(2 * _LOAN_SECONDS):
                    return Loan(keys, time.time() + _LOAN_SECONDS)
        return None

    def borrow(self, loan: Loan) -> None:
        """Use another process's keys."""
        self._loan, self._exist = loan, True


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Turn a failure to get credentials into a StoreError. A provider's own words are left out: they may hold keys."""
    from botocore import exceptions, utils

    try:
        yield
    except (exceptions.ConnectionError, exceptions.HTTPClientError, RuntimeError):  # The last: it gave expired keys.
        raise ProviderAway from None
    except exceptions.ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500) >= 500 or code.startswith(_PASSING):
            raise ProviderAway from None
        raise StoreError(f"AWS refused to give credentials for the role ({code}). {CREDENTIALS}") from None
    except (exceptions.BotoCoreError, utils.BadIMDSRequestError, ValueError, OSError) as error:
        if getattr(error, "kwargs", {}).get("provider") in ("container-role", "iam-role"):
            raise ProviderAway from None
        raise StoreError(f"No usable AWS credentials ({type(error).__name__}). {CREDENTIALS}") from None
