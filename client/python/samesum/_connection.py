"""A channel to a coordinator, whose calls outlast its restarts."""

import ipaddress
import os
import socket
import ssl
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf.message_factory import GetMessageClass

from samesum._errors import Code, error_for
from samesum.v1 import coordinator_pb2

File = str | os.PathLike[str]
T = TypeVar("T")

OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", 16 << 20),  # One step of the largest reported model.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.keepalive_time_ms", 5000),
    # Newer releases of gRPC heed only the second of these two.
    ("grpc.keepalive_timeout_ms", 20000),
    ("grpc.http2.ping_timeout_ms", 20000),
    ("grpc.http2.max_pings_without_data", 0),
]


def _read(path: File | None, variable: str) -> bytes | None:
    chosen = path or os.environ.get(variable)
    return Path(chosen).read_bytes() if chosen else None


def _stays_on_this_machine(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or address.startswith("unix:")


# OpenSSL's verdicts on a certificate that is not valid yet, or has expired.
OUT_OF_DATE = (9, 10)


def _is_untrusted(address: str, authority: bytes) -> bool:
    """Whether TLS fails there in a way that waiting does not mend. gRPC says so only in prose."""
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        context.set_alpn_protocols(["h2"])
        with socket.create_connection((host, int(port)), timeout=2) as plain:
            context.wrap_socket(plain, server_hostname=host).close()
    except ssl.SSLCertVerificationError as error:
        return error.verify_code not in OUT_OF_DATE
    except ssl.SSLError as error:
        return error.reason == "WRONG_VERSION_NUMBER"  # It does not speak TLS.
    except (OSError, ValueError):
        pass
    return False


class Connection:
    def __init__(
        self,
        address: str,
        wait: float,
        timeout: float,
        token: str | None,
        tls_ca: File | None,
        tls_cert: File | None,
        tls_key: File | None,
        insecure: bool,
    ) -> None:
        self.address, self.wait, self.timeout = address, wait, timeout
        token = token or (_read(None, "SAMESUM_TOKEN_FILE") or b"").decode()
        token = (token or os.environ.get("SAMESUM_TOKEN", "")).strip()
        # gRPC's own complaint would show it.
        if not all("!" <= letter <= "~" for letter in token):
            raise ValueError("a token has only ASCII characters, and no spaces")
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()

        authority = self._authority = _read(tls_ca, "SAMESUM_TLS_CA")
        key, certificate = _read(tls_key, "SAMESUM_TLS_KEY"), _read(tls_cert, "SAMESUM_TLS_CERT")
        if bool(key) != bool(certificate) or (key and not authority):
            raise ValueError("tls_cert and tls_key come together, and need tls_ca")
        target = address if address.startswith("unix:") else f"dns:///{address}"
        if authority:
            tls = grpc.ssl_channel_credentials(authority, key, certificate)
            self.channel = grpc.secure_channel(target, tls, OPTIONS)
        elif token and not insecure and not _stays_on_this_machine(address):
            raise ValueError(
                f"the token would travel to {address} in the clear; pass tls_ca, or insecure=True"
            )
        else:
            self.channel = grpc.insecure_channel(target, OPTIONS)

    def stream(
        self, name: str, requests: Iterator[Any], timeout: float | None
    ) -> Generator[Any, None, None]:
        """Any call, once. On the wire, a single message is a stream of one."""
        service = coordinator_pb2.DESCRIPTOR.services_by_name["Coordinator"]
        response = GetMessageClass(service.methods_by_name[name].output_type)
        start: Any = self.channel.stream_stream(
            f"/{service.full_name}/{name}",
            lambda request: request.SerializeToString(),
            response.FromString,
        )
        call = start(requests, timeout=timeout, metadata=self._metadata)
        try:
            yield from call
        except grpc.RpcError:
            raise error_for(call.code().value[0], call.details() or "") from None
        finally:
            call.cancel()

    def attempts(self) -> Iterator["Attempt"]:
        """Goes on until an attempt's block ends without having lost the coordinator."""
        lost_since, probed = None, 0.0
        while True:
            attempt, start = Attempt(), time.monotonic()
            yield attempt
            if attempt.loss is None:
                return
            now = time.monotonic()
            if lost_since is None or attempt.was_heard:
                lost_since = now if attempt.was_heard else start
            untrusted = False
            if self._authority and now - max(lost_since, probed) >= 2:
                untrusted, probed = _is_untrusted(self.address, self._authority), now
            if untrusted or now - lost_since >= self.wait:
                raise error_for(
                    Code.UNAVAILABLE, f"no coordinator answers at {self.address}: {attempt.loss}"
                )
            time.sleep(0.05)

    def call(
        self, name: str, requests: Callable[[], Iterator[Any]], use: Callable[[Iterator[Any]], T]
    ) -> T:
        for attempt in self.attempts():
            with attempt:
                start = time.monotonic()
                try:
                    result = use(self.stream(name, requests(), self.timeout))
                finally:
                    attempt.was_heard = time.monotonic() - start > LONGEST_CONNECT
        return result


# A call that lasts longer has reached a coordinator: gRPC gives up on connecting after 20 s.
LONGEST_CONNECT = 25


class Attempt:
    loss: str | None = None
    was_heard = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if getattr(error, "code", None) in (Code.UNAVAILABLE, Code.CANCELLED):
            self.loss = str(error)
        return self.loss is not None
