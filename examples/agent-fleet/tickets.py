"""A stdio MCP server with one tool, which pretends to comment on a ticket."""

import json
import sys

SCHEMA = {
    "type": "object",
    "properties": {"ticket": {"type": "string"}, "text": {"type": "string"}},
    "required": ["ticket", "text"],
}
RESULTS: dict[str, object] = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "tickets", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "comment", "inputSchema": SCHEMA}]},
    "tools/call": {"content": [{"type": "text", "text": "done"}]},
}

for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = RESULTS.get(request["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
