"""One job. It tries its own ticket, then what its token does not allow."""

import json
import os
import uuid
from typing import Any
from urllib.request import Request, urlopen

GATEWAY = os.environ.get("GATEWAY", "http://127.0.0.1:8400")


def post(path: str, token: str, body: object) -> Any:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with urlopen(Request(GATEWAY + path, json.dumps(body).encode(), headers)) as response:
        return json.load(response)


def comment(token: str, ticket: str) -> str:
    """Returns the tool's answer, or the refusal's code."""
    params = {
        "name": "tickets__comment",
        "arguments": {"ticket": ticket, "text": "Working on it."},
        # Sent again with this id, the call would not run twice.
        "_meta": {"perpro/operation": str(uuid.uuid4())},
    }
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    result = post("/mcp", token, call)["result"]
    refusal = result["_meta"].get("perpro/refusal")
    return str(refusal["code"] if refusal else result["content"][0]["text"])


def main() -> None:
    token, ticket = os.environ["JOB_TOKEN"], os.environ["TICKET"]
    print(f"{ticket}: its own ticket: {comment(token, ticket)}")
    print(f"{ticket}: another ticket: {comment(token, 'ENG-99')}")
    print(f"{ticket}: a second comment: {comment(token, ticket)}")
    print(f"{ticket}: a third comment: {comment(token, ticket)}")


if __name__ == "__main__":
    main()
