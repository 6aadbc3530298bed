"""FastMCP's proxy, for scripts/bench: fastmcp_proxy.py PORT UPSTREAM_URL"""

import sys

from fastmcp.server import create_proxy


def main(port: str, upstream: str) -> None:
    # Without the banner, it does not look for a newer version either.
    create_proxy(upstream).run(
        "http",
        show_banner=False,
        host="127.0.0.1",
        port=int(port),
        log_level="warning",
        json_response=True,
        # Its connections wait while the other contenders take their turns.
        uvicorn_config={"timeout_keep_alive": 600},
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
