// The fixture's tools that change its lists, by adding or removing one entry.
import { messages, reply, text } from "./content.mjs";

const listed = { tool: false, prompt: false };

/** Returns a function that brings this server's lists up to date after a change. */
export function addChanges(server, changed) {
  const description = "Comes and goes.";
  const entries = {
    tool: server.registerTool("test_fleeting_tool", { description }, () => reply(text("here"))),
    prompt: server.registerPrompt("test_fleeting_prompt", { description }, () =>
      messages(text("here")),
    ),
  };
  const refresh = (kind) => entries[kind].update({ enabled: listed[kind] });

  for (const kind of Object.keys(entries)) {
    refresh(kind);
    server.registerTool(
      `test_trigger_${kind}_change`,
      { description: `Adds or removes test_fleeting_${kind}.` },
      () => {
        listed[kind] = !listed[kind];
        changed(kind);
        return reply(text(listed[kind] ? "added" : "removed"));
      },
    );
  }
  return refresh;
}
