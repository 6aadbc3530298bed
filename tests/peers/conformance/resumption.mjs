// What the fixture needs to break a 2025-11-25 stream and let the client resume it.
import { setTimeout as sleep } from "node:timers/promises";
import { reply, text } from "./content.mjs";

export const RETRY_MS = 100;

/** The SDK's event store for one session. An event's id is its position, from 1. */
export class EventLog {
  #events = [];

  async storeEvent(stream, message) {
    return String(this.#events.push({ stream, message }));
  }

  async replayEventsAfter(lastId, { send }) {
    const stream = this.#events[lastId - 1]?.stream;
    for (let index = Number(lastId); index < this.#events.length; index++) {
      const event = this.#events[index];
      if (event.stream === stream) await send(String(index + 1), event.message);
    }
    return stream;
  }
}

export function addReconnection(server) {
  server.registerTool(
    "test_reconnection",
    { description: "Closes its stream before it answers, if the stream can be resumed." },
    async ({ http }) => {
      http?.closeSSE?.();
      await sleep(RETRY_MS);
      return reply(text("answered"));
    },
  );
}
