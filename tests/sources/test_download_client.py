import asyncio
import base64
import gzip
import ssl
import subprocess

import pytest
from support.servers import Handler, serving

from shardmill.errors import DataError
from shardmill.schema.secrets import set_secrets_aside
from shardmill.schema.settings import DownloadSettings
from shardmill.sources.fetch.download import download, etag_served

ONCE = DownloadSettings(timeout=5, retries=0)


def server(seen, status=200, body=b"data", tls=None, **headers):
    class Fixed(Handler):
        def do_GET(self):
            seen.append((self.path, self.headers))
            self.reply(status, body, {name.replace("_", "-"): value for name, value in headers.items()})

    return serving(Fixed, tls)


def fetched(url, folder):
    download(set_secrets_aside(url), folder / "f", None, ONCE)
    return (folder / "f").read_bytes()


@pytest.mark.parametrize(("path", "sent"), [("/f?sig=a%2Fb%7E", "/f?sig=a%2Fb%7E"), ("/my file", "/my%20file")])
def test_a_redirect_keeps_a_signature_and_a_cookie_but_no_password(tmp_path, path, sent):
    first, second = [], []
    with server(second) as far, server(first, 302, Location=f"http://127.0.0.1:{far}{path}", Set_Cookie="a=b") as near:
        assert fetched(f"http://me:p%40ss@127.0.0.1:{near}{path}", tmp_path) == b"data"
    assert (first[0][0], first[0][1]["Authorization"]) == (sent, f"Basic {base64.b64encode(b'me:p@ss').decode()}")
    assert (second[0][0], second[0][1]["Authorization"], second[0][1]["Cookie"]) == (sent, None, "a=b")


def test_a_download_goes_through_the_proxy(tmp_path, monkeypatch):
    relayed = []
    with server([]) as origin, server(relayed, body=b"relayed") as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy}")
        monkeypatch.setenv("no_proxy", "")
        assert fetched(f"http://127.0.0.1:{origin}/f", tmp_path) == b"relayed"
    assert relayed[0][0] == f"http://127.0.0.1:{origin}/f"


def test_a_file_that_is_served_as_gzip_stays_packed(tmp_path):
    packed = gzip.compress(b"data")
    with server([], body=packed, Content_Encoding="gzip") as port:
        assert fetched(f"http://127.0.0.1:{port}/f.gz", tmp_path) == packed


def test_a_thread_with_an_event_loop_can_download(tmp_path):
    async def in_a_notebook(url):
        return etag_served(url, ONCE), fetched(url, tmp_path)

    with server([], ETag='"1"') as port:
        assert asyncio.run(in_a_notebook(f"http://127.0.0.1:{port}/f")) == ('"1"', b"data")


def test_an_error_names_its_cause_and_not_the_query(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    subprocess.run([*request, "-subj", "/CN=test", "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with server([], 302, Location="/again?key=hush") as circular, server([], tls=tls) as untrusted:
        causes = {
            f"http://127.0.0.1:{circular}": "redirects lead nowhere",
            f"https://127.0.0.1:{untrusted}": "certificate is not trusted",
            "http://127.0.0.1:port": "not a valid URL",
        }
        for base, cause in causes.items():
            with pytest.raises(DataError, match=cause) as caught:
                fetched(f"{base}/f?key=hush", tmp_path)
            assert "hush" not in str(caught.value)
