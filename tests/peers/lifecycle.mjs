// How every Node server here starts and stops. A module, not a program.
import { once } from "node:events";
import { Server } from "node:net";

// Stdout carries the ready line and nothing else. The packages log there, and a pipe that nobody
// reads would fill up. Importing this module first also catches what they print while loading.
console.log = console.info = console.error;

/** Binds a free loopback port and returns its origin. The process ends when stdin closes. */
export async function listen(server) {
  process.stdin.on("end", () => process.exit()).resume();
  // Not server.listen, which everything.mjs redirects to this function.
  Server.prototype.listen.call(server, 0, "127.0.0.1");
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

/** Prints the line that a test waits for. */
export function announce(url) {
  process.stdout.write(`${JSON.stringify({ url })}\n`);
}
