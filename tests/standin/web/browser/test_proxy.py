"""The pages behind a real nginx, which serves them under /mocks."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from receivers.server import Server
from tests.helpers import eventually, free_port, is_up
from tests.standin.web.browser.helpers import expect, is_styled, run_curl_line

pytestmark = pytest.mark.browser

CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {
        listen 127.0.0.1:%d ssl;
        ssl_certificate cert.pem;
        ssl_certificate_key key.pem;
        listen 127.0.0.1:%d;
        location /mocks/ { %s }
        location / { return 404; }
    }
}
"""
LOCATIONS = {
    "removes the prefix": "proxy_pass {url}/;",
    "keeps the prefix and the host": "proxy_pass {url}; proxy_set_header Host $http_host;",
}


@contextmanager
def nginx(folder, port, location):
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "This test needs nginx."
    certify = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    )
    subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)  # fmt: skip
    plain_port = free_port()
    (folder / "nginx.conf").write_text(CONFIG % (port, plain_port, location))
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            eventually(lambda: is_up(f"http://127.0.0.1:{plain_port}/mocks"))
            yield
        finally:
            process.terminate()


@pytest.mark.parametrize("proxy", LOCATIONS)
def test_every_page_link_and_form_works_under_a_prefix(new_page, database, tmp_path, proxy):
    port = free_port()
    public = f"https://127.0.0.1:{port}/mocks"
    with (
        Server(database=database, public_url=public, admin_token="admin-secret") as server,
        nginx(tmp_path, port, LOCATIONS[proxy].format(url=server.url)),
    ):
        page = new_page(
            ignore_https_errors=True, http_credentials={"username": "", "password": "admin-secret"}
        )
        failures = []
        page.on("response", lambda reply: reply.status > 401 and failures.append(reply.url))

        def check_links():
            assert is_styled(page)
            urls = page.locator("[href], [src], form").evaluate_all("all => all.map(each => each.href ?? each.src ?? each.getAttribute('action'))")  # fmt: skip
            assert [url for url in urls if not urlsplit(url).path.startswith("/mocks/")] == []

        page.goto(f"{public}/runs")
        check_links()
        page.get_by_role("button", name="Create run").click()
        run_curl_line(page, "--insecure")
        expect(page.locator("#timeline")).to_contain_text("200 closed")
        check_links()
        page.reload()
        page.get_by_role("link", name="mai-platform").click()
        page.locator("#send-platform").click()
        expect(page.locator("#played-mb")).to_contain_text("200 closed")
        check_links()
        page.go_back()

        page.goto(server.url)  # the same links must work without the proxy
        page.locator("tbody a").click()
        assert is_styled(page)
        assert failures == []
