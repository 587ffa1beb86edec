"""web/openapi.yaml against profctl's options and a running profd's replies."""
import re

import jsonschema
import pytest
import yaml

from harness import SOURCE, profctl
from web_harness import Client

TEXT = (SOURCE / "web" / "openapi.yaml").read_text()
SPEC = yaml.safe_load(TEXT)
QUERIES = [path.removeprefix("/api/v1/") for path, item in SPEC["paths"].items()
           if path.startswith("/api/v1/") and "parameters" in item.get("get", {})]
CLI_ONLY = {"socket", "host", "token-file", "db", "base-db", "source-dir",
            "output", "help", "version", "fleet", "fleet-credentials", "fleet-ca"}


def resolved(node):
    if "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        return SPEC["components"][kind][name]
    return node


def operation(path):
    (method, found), = SPEC["paths"][path if path.startswith("/") else f"/api/v1/{path}"].items()
    return method, found


def parameters(path):
    found = {}
    for parameter in map(resolved, operation(path)[1].get("parameters", [])):
        found.update(parameter["schema"].get("properties") or {parameter["name"]: parameter})
    return found


def undescribed(value, schema):
    """The members of a reply that its schema leaves out."""
    schema = resolved(schema)
    if "oneOf" in schema:
        return min((undescribed(value, choice) for choice in schema["oneOf"]
                    if validator(choice).is_valid(value)), key=len)
    if isinstance(value, list) and "items" in schema:
        return {name for item in value for name in undescribed(item, schema["items"])}
    known = {name: member for part in [schema, *map(resolved, schema.get("allOf", []))]
             for name, member in part.get("properties", {}).items()}
    if not isinstance(value, dict) or not known:
        return set()
    return (value.keys() - known).union(*(undescribed(value[name], known[name])
                                          for name in value.keys() & known))


def validator(schema):
    return jsonschema.Draft202012Validator({**schema, "components": SPEC["components"]})


def check(client, path, status=200, **arguments):
    method, described = operation(path)
    reply = getattr(client, method)(path, **arguments)
    assert reply.status == status, reply.body
    responses = described["responses"]
    content = resolved(responses.get(str(status)) or responses["default"])["content"]
    media = content[reply.headers.get_content_type()]
    if "schema" in media:
        validator(media["schema"]).validate(reply.json)
        assert undescribed(reply.json, media["schema"]) == set()
    return reply


def test_every_query_command_is_described(busy):
    commands = re.findall(r"^  ([a-z-]+) +[A-Z]", profctl("--help").stdout, re.M)
    served = [name for name in commands if busy.tcp.get(name, unknown=1).status != 404]
    assert "top" in served
    assert [name for name in served if f"/api/v1/{name}" not in SPEC["paths"]] == []
    assert check(busy.tcp, "openapi.yaml").text == TEXT


@pytest.mark.parametrize("command", QUERIES)
def test_a_query_is_as_described(busy, command):
    described = parameters(command)
    options = set(re.findall(r"^  (?:-., )?--([a-z-]+) ", profctl(command, "--help").stdout, re.M))
    assert options - CLI_ONLY - described.keys() == set()
    needed = {name: it["example"] for name, it in described.items() if it.get("required")}
    check(busy.tcp, command, **{**dict.fromkeys(described, ""), **needed})
    formats = described["format"]["schema"]["enum"]
    for name in "json table csv folded pprof svg html speedscope db".split():
        check(busy.tcp, command, 200 if name in formats else 400, format=name, **needed)
    if "comm" in described:
        check(busy.tcp, command, comm="nothing", **needed)
    assert check(busy.tcp, command, 400, unknown=1).json["parameter"] == "unknown"


def test_richer_replies_are_as_described(busy):
    assert check(busy.tcp, "top", by="pid,thread,line").json["rows"]
    assert check(busy.tcp, "tree", function="outer").json["callers"]
    assert check(busy.tcp, "diff", base_comm="nothing", flame="true", fail_above=1).json["rows"]


def test_the_other_paths_are_as_described(busy):
    for path in "/", "/healthz", "/metrics", "login":
        check(busy.tcp, path)
    check(Client(busy.url), "/", 401)
    check(Client(busy.url), "status", 401)
    check(busy.tcp, "/debug/pprof/profile", since="1m")
    for output in {}, {"keep": "true"}, {"format": "db"}:
        check(busy.tcp, "snapshot", pid=busy.spin.pid, duration="0.1s", **output)
    check(busy.tcp, "snapshot/stop", 404, id="none")
    check(busy.local, "set", key="frequency", value=199, duration="1h")
    for path in "status", "pause", "resume", "reload":
        check(busy.local, path)
