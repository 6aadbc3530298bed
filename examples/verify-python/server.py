"""A tool server that admits only perpro's assertions."""

import json
import os
import socket
import sys

import jwt
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

GATEWAY_URL = os.environ["GATEWAY_URL"].rstrip("/")
AUDIENCE = os.environ["AUDIENCE"]
PORT = int(os.environ["PORT"])

# Fetched on first use, so the gateway may start later.
keys = jwt.PyJWKClient(f"{GATEWAY_URL}/.well-known/jwks.json", timeout=5)
server = MCPServer("verify-python", log_level="WARNING")


@server.tool()
def whoami(context: Context) -> str:
    """Returns the caller's subject."""
    request = context.request_context.request
    assert isinstance(request, Request)
    return str(request.state.subject)


def verified_subject(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer":
        raise jwt.InvalidTokenError("no bearer token")
    claims = jwt.decode(
        token,
        keys.get_signing_key_from_jwt(token),
        algorithms=["ES256"],
        issuer=GATEWAY_URL,
        # Without this, another upstream could replay the assertions that it is given.
        audience=AUDIENCE,
        # PyJWT would refuse a fresh assertion from a gateway whose clock is slightly ahead.
        options={"require": ["iss", "aud", "exp", "sub"], "verify_iat": False},
    )
    return str(claims["sub"])


def require_assertion(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            request = Request(scope)
            authorization = request.headers.get("authorization", "")
            try:
                # In a thread, because fetching the keys blocks.
                request.state.subject = await run_in_threadpool(verified_subject, authorization)
            except (jwt.PyJWTError, OSError, ValueError) as error:
                # The reason is for the operator. Every caller gets the same answer.
                print(f"refused: {error!r}", file=sys.stderr)
                refusal = Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})
                return await refusal(scope, receive, send)
        await app(scope, receive, send)

    return guarded


def main() -> None:
    # Stateless, so there is no session for one person to share with another.
    app = require_assertion(server.streamable_http_app(stateless_http=True))
    listener = socket.create_server(("127.0.0.1", PORT))
    print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"}), flush=True)
    uvicorn.Server(uvicorn.Config(app, ws="none", log_level="warning")).run(sockets=[listener])


if __name__ == "__main__":
    main()
