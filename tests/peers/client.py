"""Runs one job through the official Python MCP client.

    .tools/py-new/bin/python client.py < job.json    takes 2026-07-28 if the server offers it
    .tools/py-old/bin/python client.py < job.json    2025-11-25 at most

README.md describes the job and the report.
"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

import mcp
from mcp.client.streamable_http import streamable_http_client

from sign_in import User

# The TypeScript clients' default. Without it these clients wait for ever on a lost answer.
TIMEOUT_SECONDS = 60
URL_ELICITATION = -32042

if version("mcp").startswith("1."):
    from datetime import timedelta

    from httpx import AsyncClient
    from mcp import McpError as RpcError

    @asynccontextmanager
    async def connect(transport, **options):
        timeout = timedelta(seconds=TIMEOUT_SECONDS)
        async with (
            transport as (read, write, _),
            mcp.ClientSession(read, write, read_timeout_seconds=timeout, **options) as session,
        ):
            yield session, (await session.initialize()).protocolVersion

else:
    from httpx2 import AsyncClient
    from mcp import MCPError as RpcError

    @asynccontextmanager
    async def connect(transport, **options):
        async with mcp.Client(transport, read_timeout_seconds=TIMEOUT_SECONDS, **options) as client:
            yield client, client.protocol_version


def wire(model):
    """The model as the server sent it: protocol names, and none of the SDK's defaults."""
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def list_tools(client):
    names, cursor = [], None
    while True:
        page = wire(await client.list_tools(cursor=cursor))
        names += [tool["name"] for tool in page["tools"]]
        cursor = page.get("nextCursor")
        if cursor is None:
            return names


async def attempt(client, call, user):
    progress = []
    if "after" in call:
        Path(call["after"] + ".waiting").touch()
        while not Path(call["after"]).exists():
            await asyncio.sleep(0.025)

    async def record(value, _total, _message):
        # The SDK makes 1 into 1.0; report it as the TypeScript drivers do.
        progress.append(int(value) if value == int(value) else value)

    try:
        result = await client.call_tool(
            call["name"], call.get("arguments"), progress_callback=record
        )
    except RpcError as failure:
        if user and failure.error.code == URL_ELICITATION:
            await user.open(failure.error.data["elicitations"][0]["url"])
            return await attempt(client, call, user)
        error = {"code": failure.error.code, "message": failure.error.message}
        return {"error": error, "progress": progress}
    return {"result": wire(result), "progress": progress}


async def log_refusal(response):
    """Names the HTTP status, which mcp 2.x leaves out of its errors."""
    if response.status_code >= 400:
        print(f"{response.request.method}: HTTP {response.status_code}", file=sys.stderr)


async def run(job):
    user = User(job) if "browser" in job else None
    options = {"elicitation_callback": user.elicit} if user else {}
    http = AsyncClient(
        auth=user and user.auth,
        headers={"Authorization": f"Bearer {job['token']}"} if job.get("token") else {},
        timeout=TIMEOUT_SECONDS,
        event_hooks={"response": [log_refusal]},
        # A proxy named in the environment must not get loopback traffic.
        trust_env=False,
    )
    transport = streamable_http_client(job["url"], http_client=http)
    async with http, connect(transport, **options) as (client, protocol_version):
        return {
            "protocolVersion": protocol_version,
            "tools": await list_tools(client),
            "calls": [await attempt(client, call, user) for call in job.get("calls", [])],
            "logins": user and user.logins,
        }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(run(json.load(sys.stdin.buffer)))))
