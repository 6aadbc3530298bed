"""Recomputes a signed request's SigV4 signature with botocore, as an independent reference.

    .tools/py-auth/bin/python sigv4.py < job

Reads {method, url, headers, body, access_key, secret_key, session_token, region, service} and
prints {"signature"}. `headers` is an object or a list of pairs, and `body` is text. The time and
the choice of headers come from the request. It opens no connection and looks up no credentials.
"""

import json
import re
import sys

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

job = json.load(sys.stdin)
pairs = job["headers"].items() if isinstance(job["headers"], dict) else job["headers"]
pairs = [(name.lower(), value) for name, value in pairs]
sent = dict(pairs)
signed = re.search(r"SignedHeaders=([^,\s]+)", sent["authorization"])[1].split(";")

request = AWSRequest(job["method"], job["url"], data=(job.get("body") or "").encode())
request.context["timestamp"] = sent["x-amz-date"]
for name, value in pairs:
    if name in signed:
        request.headers[name] = value  # Appends, so a repeated header keeps every value.

token = job.get("session_token") or None
signer_class = S3SigV4Auth if job["service"] == "s3" else SigV4Auth
signer = signer_class(
    Credentials(job["access_key"], job["secret_key"], token), job["service"], job["region"]
)

# botocore takes these two headers on trust, so a wrong one would yield a matching signature.
if sent.get("x-amz-security-token") != token:
    sys.exit("sigv4.py: X-Amz-Security-Token is not the session token")
if sent.get("x-amz-content-sha256") not in (None, "UNSIGNED-PAYLOAD", signer.payload(request)):
    sys.exit("sigv4.py: X-Amz-Content-SHA256 is not the hash of the body")

canonical = signer.canonical_request(request)
print(
    json.dumps({"signature": signer.signature(signer.string_to_sign(request, canonical), request)})
)
