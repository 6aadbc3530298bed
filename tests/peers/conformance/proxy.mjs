// A loopback proxy that adds a bearer token, because the suite cannot send one.
import { once } from "node:events";
import { createServer, request as send } from "node:http";
import { pipeline } from "node:stream";

/** Returns the URL that stands for `url`. The proxy does not keep the process alive. */
export async function startProxy(url, token) {
  const target = new URL(url);
  const server = createServer().listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  const origin = `http://127.0.0.1:${server.address().port}`;

  server.on("request", (request, response) => {
    const headers = { ...request.headers };
    if (token) headers.authorization = `Bearer ${token}`;
    // The suite takes the proxy's origin for the server's own. Any other passes unchanged.
    if (headers.origin === origin) headers.origin = target.origin;

    const onward = send(target, { method: request.method, path: request.url, headers });
    onward.on("response", (answer) => {
      // An event stream may stay silent, and the client waits for its headers.
      response.writeHead(answer.statusCode, answer.rawHeaders).flushHeaders();
      pipeline(answer, response, () => {});
    });
    onward.on("error", (error) => {
      if (!response.headersSent) response.writeHead(502).end(error.message);
    });
    // Hanging up is how a 2026-07-28 client cancels.
    response.on("close", () => response.writableFinished || onward.destroy());
    request.pipe(onward);
  });

  return origin + target.pathname + target.search;
}
