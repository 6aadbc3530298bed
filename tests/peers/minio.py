"""MinIO, set up as examples/s3 says, until stdin closes: minio.py ISSUER AUDIENCE

It prints its URL with the role's ARN as the fragment.
"""

import base64
import hashlib
import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

ROOT = Path(__file__).resolve().parents[2]
ADMIN = Credentials("admin", "only-for-this-test")
issuer, audience = sys.argv[1:]
with socket.create_server(("127.0.0.1", 0)) as free:
    address = f"127.0.0.1:{free.getsockname()[1]}"


def put(path, body=b""):
    """Tries again while the server starts."""
    for left in reversed(range(600)):
        signed = AWSRequest("PUT", f"http://{address}{path}", data=body)
        S3SigV4Auth(ADMIN, "s3", "us-east-1").add_auth(signed)
        request = urllib.request.Request(signed.url, body, dict(signed.headers), method="PUT")
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except OSError:
            if not left:
                raise
            time.sleep(0.1)


settings = {
    "UPDATE": "off",
    "BROWSER": "off",
    "CALLHOME_ENABLE": "off",
    "ROOT_USER": ADMIN.access_key,
    "ROOT_PASSWORD": ADMIN.secret_key,
    "IDENTITY_OPENID_CONFIG_URL": f"{issuer}/.well-known/openid-configuration",
    "IDENTITY_OPENID_CLIENT_ID": audience,
    "IDENTITY_OPENID_ROLE_POLICY": "own-folder",
}
with tempfile.TemporaryDirectory() as folder:
    server = subprocess.Popen(
        [ROOT / ".tools/servers/bin/minio", "server", f"{folder}/data", "--address", address],
        env={"HOME": folder} | {f"MINIO_{name}": value for name, value in settings.items()},
        stdout=subprocess.DEVNULL,
    )
    try:
        put("/data")
        policy = (ROOT / "examples/s3/policy.json").read_bytes()
        put("/minio/admin/v3/add-canned-policy?name=own-folder", policy)
        role = base64.urlsafe_b64encode(hashlib.sha1(audience.encode()).digest()).decode()
        url = f"http://{address}#arn:minio:iam:::role/{role.rstrip('=')}"
        print(json.dumps({"url": url}), flush=True)
        sys.stdin.buffer.read()
    finally:
        server.kill()
        server.wait()
