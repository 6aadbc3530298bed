"""A small MCP server on the Python SDK, over Streamable HTTP.

    .tools/py-new/bin/python server.py    2026-07-28 and earlier versions
    .tools/py-old/bin/python server.py    2025-11-25 at most

Prints {"url"} when ready, and exits when stdin closes. Tools: echo {text}, count {steps}, greet.
"""

import asyncio
import json
import os
import socket
import sys
import threading
from importlib.metadata import version

import uvicorn
from pydantic import BaseModel

if version("mcp").startswith("1."):
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as Server
else:
    from mcp.server.mcpserver import Context
    from mcp.server.mcpserver import MCPServer as Server

# Some clients drop progress that arrives in the same read as the result.
STEP_SECONDS = 0.02

server = Server("python-peer", log_level="WARNING")


@server.tool()
def echo(text: str) -> str:
    """Returns the text."""
    return text


@server.tool()
async def count(steps: int, context: Context) -> str:
    """Reports progress at each step."""
    for step in range(1, steps + 1):
        await context.report_progress(step, steps)
        await asyncio.sleep(STEP_SECONDS)
    return f"counted {steps}"


class Person(BaseModel):
    name: str


@server.tool()
async def greet(context: Context) -> str:
    """Asks in mid-call, which the SDK can do only in a session."""
    answer = await context.elicit("Who?", Person)
    return f"hello {answer.data.name}"


def exit_when_stdin_closes():
    sys.stdin.buffer.read()
    # A graceful shutdown would wait for open event streams.
    os._exit(0)


def main():
    threading.Thread(target=exit_when_stdin_closes, daemon=True).start()
    config = uvicorn.Config(server.streamable_http_app(), log_level="warning")
    # The socket already listens, so a request sent before uvicorn is up waits in its backlog.
    listener = socket.create_server(("127.0.0.1", 0))
    print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}), flush=True)
    uvicorn.Server(config).run(sockets=[listener])


if __name__ == "__main__":
    main()
