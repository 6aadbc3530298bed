"""Starts an agent for each ticket, with a token for that job alone."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError

from agent import GATEWAY, comment, post

OWN_TOKEN = os.environ["PERPRO_TOKEN"]


def run_job(ticket: str) -> str:
    order = {
        "subject": "agent",
        "groups": ["fleet"],
        "context": ticket,
        "objective": f"Triage {ticket}",
        "tools": ["tickets__comment"],
        "when": "args.ticket == caller.context",
        "max_calls": 2,
        "expires_in": "10m",
    }
    token = post("/admin/tokens", OWN_TOKEN, order)["token"]
    try:
        report = subprocess.check_output(
            [sys.executable, Path(__file__).with_name("agent.py")],
            env={"GATEWAY": GATEWAY, "JOB_TOKEN": token, "TICKET": ticket},
            text=True,
        )
    finally:
        post("/admin/revocations", OWN_TOKEN, {"context": ticket})

    try:
        afterwards = comment(token, ticket)
    except HTTPError as error:
        afterwards = f"HTTP {error.code}"
    return f"{report}{ticket}: closed; its token now gets {afterwards}"


with ThreadPoolExecutor() as pool:
    for printed in pool.map(run_job, ["ENG-1", "ENG-2", "ENG-3"]):
        print(printed)
