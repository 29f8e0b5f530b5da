"""A client of the HTTP API that holds every request and every answer to the OpenAPI document."""

import http.client
import json
from contextlib import closing
from urllib.parse import quote, urlencode

from jsonschema import Draft202012Validator
from rig import PATIENCE, ROOT

SOURCES = ROOT / "server/transport/http/api"
DOCUMENT = json.loads((SOURCES / "openapi.json").read_text())
OPERATIONS = {
    (method.upper(), path.removeprefix("/api/v1")): operation
    for path, item in DOCUMENT["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
}


def resolved(part):
    if "$ref" not in part:
        return part
    kind, name = part["$ref"].split("/")[-2:]
    return DOCUMENT["components"][kind][name]


def check_fits(value, holder):
    """`holder` is a response or a request's body, as the document has it."""
    schema = holder["content"]["application/json"]["schema"] | {"components": DOCUMENT["components"]}
    Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).validate(value)


class HttpApi:
    def __init__(self, service, tls=None):
        self.address, self.tls, self.succeeded, self.headers = service.http, tls, set(), None

    def send(self, method, target, body=None, headers=None):
        """The status, and the JSON if there is a body. A header that is None is left out."""
        headers = ({"Content-Type": "application/json"} if method == "POST" else {}) | (headers or {})
        if self.tls:
            link = http.client.HTTPSConnection(self.address, timeout=PATIENCE, context=self.tls)
        else:
            link = http.client.HTTPConnection(self.address, timeout=PATIENCE)
        with closing(link):
            link.request(method, f"/api/v1{target}", body, {k: v for k, v in headers.items() if v is not None})
            response = link.getresponse()
            text, self.headers = response.read(), response.headers
        assert not [name for name in self.headers if name.lower().startswith("access-control")]
        assert not text or self.headers["Content-Type"] == "application/json", text
        return response.status, json.loads(text) if text else None

    def ask(self, route, body=None, query=None, headers=None, model="m", **names):
        """`route` is such as "GET /models/{model}". A body that is bytes is sent as it is."""
        method, path = route.split()
        operation = OPERATIONS[method, path]
        target = path.format(**{key: quote(name, safe="") for key, name in (names | {"model": model}).items()})
        sent = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        status, answer = self.send(
            method, target + (f"?{urlencode(query, doseq=True)}" if query else ""), sent, headers
        )
        documented = resolved(operation["responses"][str(status) if status < 400 else "default"])
        assert status < 400 or str(status) in documented["description"]
        if "content" in documented:
            check_fits(answer, documented)
        else:
            assert answer is None
        if status < 400:
            self.succeeded.add((method, path))
            if sent is not body:
                check_fits(body, operation["requestBody"])
        return status, answer

    def do(self, *args, **keys):
        status, answer = self.ask(*args, **keys)
        assert status < 400, answer
        return answer

    def refused(self, status, *args, **keys):
        """The cause."""
        given, answer = self.ask(*args, **keys)
        assert given == status, answer
        return answer["error"]
