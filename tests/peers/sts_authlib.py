"""A token service on Authlib, with its own RFC 7523 grant and RFC 9068 tokens.

    PEER_CLIENT_SECRET=... .tools/py-auth/bin/python sts_authlib.py TRUSTED_ISSUER

Prints {"url"}, its issuer, when ready, and exits when stdin closes. It takes assertions from the
trusted issuer for the audience https://authlib.example, and issues tokens for whoami.mjs.
"""

import os
import sys
from types import SimpleNamespace

import requests
from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2.rfc6749 import ClientMixin
from authlib.oauth2.rfc7523 import JWTBearerGrant
from authlib.oauth2.rfc9068 import JWTBearerTokenGenerator
from flask import Flask, request
from joserfc import jwk

from lifecycle import listen

CLIENT_ID = "perpro"
LIFETIME_SECONDS = 300

trusted_issuer = sys.argv[1]
secret = os.environ["PEER_CLIENT_SECRET"]
keys = jwk.KeySet([jwk.RSAKey.generate_key(2048, auto_kid=True)])


class Client(ClientMixin):
    def get_client_id(self):
        return CLIENT_ID

    def check_client_secret(self, client_secret):
        return client_secret == secret

    def check_endpoint_auth_method(self, method, endpoint):
        return True

    def check_grant_type(self, grant_type):
        return True

    def get_allowed_scope(self, scope):
        return scope or "mcp"

    def get_jwks(self):
        return jwk.KeySet.import_key_set(requests.get(f"{trusted_issuer}/jwks", timeout=10).json())


class Grant(JWTBearerGrant):
    LEEWAY = 0

    def validate_token_request(self):
        # The library's grant ignores client credentials. RFC 7523 has them checked if present.
        if request.authorization or "client_secret" in request.form:
            self.server.authenticate_client(
                self.request, ["client_secret_basic", "client_secret_post"]
            )
        super().validate_token_request()

    def resolve_issuer_client(self, issuer):
        return Client() if issuer == trusted_issuer else None

    def get_audiences(self):
        return ["https://authlib.example"]

    def authenticate_user(self, subject):
        return SimpleNamespace(get_user_id=lambda: subject)

    def has_granted_permission(self, client, user):
        return True


class Tokens(JWTBearerTokenGenerator):
    def resolve_jwks(self):
        return keys

    def get_audiences(self, client, user, scope, request):
        return "https://upstream.example/mcp"


# Authlib otherwise refuses plain HTTP.
os.environ["AUTHLIB_INSECURE_TRANSPORT"] = "1"
app = Flask(__name__)
app.config["OAUTH2_SCOPES_SUPPORTED"] = ["mcp"]
issuer, serve = listen(app)

server = AuthorizationServer(
    app,
    query_client=lambda client_id: Client() if client_id == CLIENT_ID else None,
    save_token=lambda _token, _request: None,
)
server.register_grant(Grant)
server.register_token_generator("default", Tokens(issuer, expires_generator=LIFETIME_SECONDS))


@app.post("/token")
def token():
    return server.create_token_response()


@app.get("/jwks")
def jwks():
    return keys.as_dict(private=False)


serve()
