"""How the Python token services start and stop. A module, not a program."""

import json
import logging
import os
import sys
import threading

from werkzeug.serving import make_server


def listen(app):
    """Binds a free loopback port. Returns its origin, and a function that serves on it."""
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    origin = f"http://127.0.0.1:{server.port}"

    def serve_until_stdin_closes():
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(json.dumps({"url": origin}), flush=True)
        sys.stdin.buffer.read()
        os._exit(0)

    return origin, serve_until_stdin_closes
