"""Web search. Both providers are scripted, in the shapes of their own answers."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest
from outside import PUBLIC, SECRET, curl, decisions

pytestmark = pytest.mark.services

PAGES = [{"title": f"Page\x1b {n}", "url": f"https://b.test/{n}"} for n in range(30)]
SEARXNG = {"query": "q", "results": [page | {"content": "Text"} for page in PAGES], "unresponsive_engines": []}
BRAVE = {"type": "search", "web": {"type": "search", "results": [page | {"description": "Text"} for page in PAGES]}}


def serve(outside, provider, more="", **options):
    settings = 'url = "https://a.test"\n' + ('key = { env = "TOKEN" }\n' if provider == "brave" else "") + more
    table = f'[plugins]\nservices = ["web-search"]\n[plugin.web-search]\nprovider = "{provider}"\n{settings}'
    outside.routes["/search"] = lambda handler, request: handler.reply(SEARXNG)
    outside.routes["/res/v1/web/search"] = lambda handler, request: handler.reply(BRAVE)
    return outside.serve(table, **options)


@pytest.mark.parametrize("identity", [False, True], ids=["key", "attested"])
@pytest.mark.parametrize("provider", ["searxng", "brave"])
def test_a_search_goes_out_as_its_provider_specifies(outside, provider, identity):
    server = serve(outside, provider, identity=identity)
    assert "not granted" in server.create().exec("sandmoat-web-search otters")["stderr"]
    run = server.create(search=True)
    shown = run.sh("sandmoat-web-search --limit 2 'c++ & format=html#' 東京")
    assert shown == "".join(f"Page  {n}\n    https://b.test/{n}\n    Text\n" for n in range(2))
    [request] = outside.requests
    own = {"count": ["2"], "result_filter": ["web"], "text_decorations": ["false"]}
    own = own if provider == "brave" else {"format": ["json"]}
    assert parse_qs(urlsplit(request.target).query) == {"q": ["c++ & format=html# 東京"]} | own
    assert request.headers["X-Subscription-Token"] == (SECRET if provider == "brave" else None)
    assert decisions(run, "allowed")[0]["action"] == "search c++ & format=html# 東京"
    assert SECRET not in run.sh("env; sandmoat-cli grants") + server.log


def test_a_search_that_fails_says_so(outside):
    server = serve(outside, "searxng", "per_minute = 5")
    run = server.create(search=True)
    for query in ("", "q=", "q=a&limit=21", "q=a&engines=x", "q=" + "a" * 401):
        assert curl(run, f'"$SANDMOAT_GATEWAY/search?{query}"')[0] == 400
    for body, status, logged in [
        ("Forbidden", 403, "search.formats"),
        ("<html>", 200, "not JSON"),
        ({"results": [], "unresponsive_engines": [["google", "timeout"]]}, 200, "engines failed"),
    ]:
        outside.routes["/search"] = lambda handler, request, answer=(body, status): handler.reply(*answer)
        assert ("has failed" in run.exec("sandmoat-web-search a")["stderr"], logged in server.log) == (True, True)
    outside.routes["/search"] = lambda handler, request: handler.reply({"results": []})
    assert run.sh("sandmoat-web-search a; sandmoat-web-search a") == "Nothing was found.\n" * 2
    assert "5 web searches" in run.exec("sandmoat-web-search a")["stderr"]
    assert json.loads(server.create(search=True).sh("sandmoat-web-search --json a"))["items"] == []


def test_a_service_reaches_its_server_through_the_corporate_proxy(outside):
    def tunnel(handler, request):
        handler.wfile.write(b"HTTP/1.1 200 Established\r\n\r\n")
        handler.close_connection = True
        outside.origin.finish_request(handler.connection, handler.client_address)

    outside.routes["a.test:443"] = tunnel
    outside.sandmoat.env["LOGIN"] = "me:word"
    proxy = f'proxy = "http://{PUBLIC}:8443"\nproxy_credentials = {{ env = "LOGIN" }}'
    assert "Page" in serve(outside, "brave", egress=proxy).create(search=True).sh("sandmoat-web-search a")
    seen = [
        (one.method, one.headers["Proxy-Authorization"], one.headers["X-Subscription-Token"])
        for one in outside.requests
    ]
    assert seen == [("CONNECT", "Basic bWU6d29yZA==", None), ("GET", None, SECRET)]


def test_a_service_reaches_a_pinned_host_past_the_corporate_proxy(outside):
    egress = f'proxy = "http://{PUBLIC}:8443"\nhosts = {{ "a.test" = "{PUBLIC}" }}'
    assert "Page" in serve(outside, "brave", egress=egress).create(search=True).sh("sandmoat-web-search a")
    assert [one.method for one in outside.requests] == ["GET"]
