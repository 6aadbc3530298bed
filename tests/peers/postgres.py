"""PostgreSQL in a folder, set up as examples/postgres says.

postgres.py FOLDER            runs it until stdin closes
postgres.py FOLDER sql        runs stdin as the superuser, in the database `app`
postgres.py FOLDER store      makes an empty database for the store, and prints its URL
postgres.py FOLDER stop       stops it as a crash would; also start and restart
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / ".tools/servers/bin"
FOLDER = Path(sys.argv[1])
DATA = FOLDER / "data"
# PostgreSQL refuses to run as root.
OWNER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def run(*words, **options):
    environment = {"PATH": f"{BIN}:{os.defpath}", "LC_ALL": "C"}
    words = [str(word) for word in words]
    return subprocess.run(
        words, cwd=FOLDER, env=environment, check=True, stdout=subprocess.PIPE, **options
    ).stdout


def control(*words):
    run("pg_ctl", "-D", DATA, "-l", FOLDER / "log", "-w", *words, **OWNER)


def port():
    return (DATA / "postmaster.pid").read_text().splitlines()[3]


def sql(text, database="app"):
    connection = f"host={FOLDER} port={port()} user=postgres dbname={database}"
    return run("psql", "-qAtX", "-v", "ON_ERROR_STOP=1", connection, input=text)


def serve():
    run("sh", ROOT / "examples/postgres/make-ca.sh", stderr=subprocess.DEVNULL)
    run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes"),
        *("-keyout", "server.key", "-out", "db-ca.pem"),
        *("-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"),
        *("-addext", "basicConstraints=critical,CA:FALSE"),
        stderr=subprocess.DEVNULL,
    )
    for path in [FOLDER, *FOLDER.iterdir()] if OWNER else []:
        shutil.chown(path, OWNER["user"])
    run("initdb", "-D", DATA, "-U", "postgres", "-E", "UTF8", "--no-sync", **OWNER)
    with socket.create_server(("127.0.0.1", 0)) as free:
        chosen = free.getsockname()[1]
    with (DATA / "postgresql.conf").open("a") as settings:
        settings.write(f"""
            listen_addresses = '127.0.0.1'
            port = {chosen}
            unix_socket_directories = '{FOLDER}'
            ssl = on
            ssl_cert_file = '{FOLDER}/db-ca.pem'
            ssl_key_file = '{FOLDER}/server.key'
            ssl_ca_file = '{FOLDER}/ca.pem'
            log_connections = on
            log_line_prefix = '%u [%a] '
        """)
    (DATA / "pg_hba.conf").write_text(
        "local all postgres trust\nhostssl all keeper 127.0.0.1/32 scram-sha-256\n"
    )
    control("start")
    try:
        sql(
            b"CREATE DATABASE app; CREATE ROLE keeper LOGIN PASSWORD 'canary-of-the-store'",
            "postgres",
        )
        print(json.dumps({"url": f"127.0.0.1:{chosen}"}), flush=True)
        sys.stdin.buffer.read()
    finally:
        control("stop", "-m", "immediate")
        shutil.rmtree(FOLDER)


match sys.argv[2:]:
    case ["sql"]:
        sys.stdout.buffer.write(sql(sys.stdin.buffer.read()))
    case ["store"]:
        name = f"store_{uuid.uuid4().hex}"
        sql(f"CREATE DATABASE {name} OWNER keeper".encode())
        where = f"localhost:{port()}/{name}?sslmode=verify-full&sslrootcert={FOLDER}/db-ca.pem"
        print(f"postgres://keeper:canary-of-the-store@{where}")
    case ["stop" | "start" | "restart" as action]:
        control(action, "-m", "immediate")
    case _:
        serve()
