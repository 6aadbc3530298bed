// The reference server-everything (2025-11-25 at most) over Streamable HTTP, on loopback only.
//
//   node everything.mjs
//
// Prints {"url"} when ready, and exits when stdin closes.
// Never call its gzip-file-as-resource tool, which fetches an internet URL by default.
import { announce, listen } from "./lifecycle.mjs";
import { Server } from "node:http";

// The package binds every interface and has no setting for the address.
Server.prototype.listen = function () {
  listen(this).then((origin) => announce(`${origin}/mcp`));
  return this;
};

await import("@modelcontextprotocol/server-everything/dist/transports/streamableHttp.js");
