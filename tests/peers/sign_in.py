"""What a Python client needs to sign in and to open links, with browser.mjs as its user.

A module, not a program.
"""

import asyncio
import json
from urllib.parse import parse_qsl, urlsplit
from urllib.request import ProxyHandler, build_opener

from mcp import types
from mcp.client.auth import OAuthClientProvider
from mcp.shared import auth


class User:
    def __init__(self, job):
        self.job, self.logins, self.opening = job, 0, []
        self.tokens = self.client = self.callback = None
        metadata = auth.OAuthClientMetadata(
            client_name="Python client", redirect_uris=[job["browser"] + "/callback"]
        )
        self.auth = OAuthClientProvider(job["url"], metadata, self, self.redirect, self.come_back)

    async def open(self, url):
        body = json.dumps({"url": url, "person": self.job["person"]}).encode()
        post = build_opener(ProxyHandler({})).open
        return json.load(await asyncio.to_thread(post, self.job["browser"], body))["url"]

    async def redirect(self, url):
        self.logins += 1
        self.callback = dict(parse_qsl(urlsplit(await self.open(url)).query))

    async def come_back(self):
        if hasattr(auth, "AuthorizationCodeResult"):
            return auth.AuthorizationCodeResult(**self.callback)
        return self.callback["code"], self.callback["state"]

    async def elicit(self, _context, params):
        self.opening.append(asyncio.create_task(self.open(params.url)))
        return types.ElicitResult(action="accept")

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client
