import socket
import sys

import pytest

from shardmill.training.hosts.confinement import confine, interface_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux filters a socket")


@pytest.mark.parametrize(("stated", "others"), [("127.0.0.1", ["127.0.0.2", "::1"]), ("::1", ["127.0.0.1"])])
def test_a_server_on_every_address_answers_at_the_stated_one_alone(stated, others):
    if not interface_of("::1"):
        pytest.skip("this machine has no IPv6")
    with socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True) as server:
        port = server.getsockname()[1]
        with socket.create_connection((others[0], port)) as early, server.accept()[0] as accepted:
            confine(f"[{stated}]:{port}" if ":" in stated else f"{stated}:{port}")
            early.sendall(b"?")
            accepted.settimeout(0.3)
            with pytest.raises(TimeoutError):
                accepted.recv(1)
        for other in others:
            with pytest.raises(TimeoutError):
                socket.create_connection((other, port), 0.3)
        with socket.create_connection((stated, port), 60) as client, server.accept()[0] as accepted:
            client.sendall(b"!")
            assert accepted.recv(1) == b"!"
