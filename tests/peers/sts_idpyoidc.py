"""A token service on idpyoidc, with its own RFC 8693 grant.

    PEER_CLIENT_SECRET=... .tools/py-auth/bin/python sts_idpyoidc.py TRUSTED_ISSUER

Prints {"url"}, its issuer, when ready, and exits when stdin closes. It takes JWTs from the trusted
issuer for the audience https://idpyoidc.example. The library exchanges only its own tokens, so
`adopt` first verifies the foreign one and swaps it for a local one.
"""

import os
import sys
import threading

import requests
from flask import Flask, request
from idpyoidc.message.oauth2 import AuthorizationRequest
from idpyoidc.server import Server
from idpyoidc.server.authn_event import create_authn_event
from idpyoidc.server.configure import ASConfiguration
from idpyoidc.server.exception import ClientAuthenticationError
from joserfc import jwk, jwt
from joserfc.errors import JoseError

from lifecycle import listen

AUDIENCE = "https://idpyoidc.example"
CLIENT_ID = "perpro"
LIFETIME_SECONDS = 600
RULES = {"access_token": {"supports_minting": ["access_token"], "expires_in": LIFETIME_SECONDS}}
TOKEN_ENDPOINT = {
    "path": "token",
    "class": "idpyoidc.server.oauth2.token.Token",
    "kwargs": {"client_authn_method": ["client_secret_basic", "client_secret_post"]},
}

trusted_issuer = sys.argv[1]
app = Flask(__name__)
issuer, serve = listen(app)

config = {
    "issuer": issuer,
    "key_conf": {"key_defs": [{"type": "EC", "crv": "P-256", "use": ["sig"]}]},
    "endpoint": {"token": TOKEN_ENDPOINT},
    "token_handler_args": {"token": {"class": "idpyoidc.server.token.jwt_token.JWTToken"}},
}
server = Server(ASConfiguration(config))
server.context.cdb[CLIENT_ID] = {
    "client_id": CLIENT_ID,
    "client_secret": os.environ["PEER_CLIENT_SECRET"],
    "grant_types_supported": ["urn:ietf:params:oauth:grant-type:token-exchange"],
    "allowed_scopes": ["mcp"],
}
endpoint = server.get_endpoint("token")
sessions = server.context.session_manager
# By default `sub` is a salted hash of the name.
sessions.sub_func["public"] = lambda name, **_: name
# The library's session store is not safe for threads.
lock = threading.Lock()


def adopt(foreign):
    """Verifies a token of the trusted issuer, and returns a local one for the same person."""
    keys = jwk.KeySet.import_key_set(requests.get(f"{trusted_issuer}/jwks", timeout=10).json())
    claims = jwt.decode(foreign, keys, algorithms=["RS256", "ES256"]).claims
    jwt.JWTClaimsRegistry(
        iss={"essential": True, "value": trusted_issuer},
        aud={"essential": True, "value": AUDIENCE},
        exp={"essential": True},
        sub={"essential": True},
    ).validate(claims)
    session = sessions.create_session(
        create_authn_event(claims["sub"]),
        AuthorizationRequest(client_id=CLIENT_ID, scope=["mcp"]),
        user_id=claims["sub"],
        client_id=CLIENT_ID,
        token_usage_rules=RULES,
    )
    mint = sessions.get_grant(session).mint_token
    return mint(session, server.context, "access_token", expires_in=LIFETIME_SECONDS).value


@app.post("/token")
def token():
    form = request.form.to_dict()
    headers = {name.lower(): value for name, value in request.headers}
    with lock:
        try:
            form["subject_token"] = adopt(form.get("subject_token", ""))
            parsed = endpoint.parse_request(form, http_info={"headers": headers})
        except (JoseError, ValueError) as error:
            return {"error": "invalid_request", "error_description": str(error)}, 400
        except ClientAuthenticationError:
            return {"error": "invalid_client"}, 401
        result = parsed if "error" in parsed else endpoint.process_request(parsed)
    if "error" in result:
        return result.to_dict(), 400
    reply = endpoint.do_response(request=parsed, **result)
    return reply["response"], reply["http_headers"]


@app.get("/jwks")
def jwks():
    return server.keyjar.export_jwks()


serve()
