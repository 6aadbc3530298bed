// The fixture's prompts that answer without asking the client for anything.
import { completable } from "@modelcontextprotocol/server";
import { z } from "zod";
import { embedded, image, messages, text } from "./content.mjs";

export function addPrompts(server) {
  server.registerPrompt("test_simple_prompt", { description: "One line of text." }, () =>
    messages(text("plain text")),
  );

  server.registerPrompt("test_prompt_with_image", { description: "An image." }, () =>
    messages(image, text("Describe it.")),
  );

  server.registerPrompt(
    "test_prompt_with_arguments",
    {
      description: "Repeats both arguments.",
      argsSchema: z.object({
        arg1: completable(z.string(), (typed) => [`${typed}-a`, `${typed}-b`]),
        arg2: z.string(),
      }),
    },
    ({ arg1, arg2 }) => messages(text(`${arg1} and ${arg2}`)),
  );

  server.registerPrompt(
    "test_prompt_with_embedded_resource",
    { description: "Embeds a resource.", argsSchema: z.object({ resourceUri: z.string() }) },
    ({ resourceUri }) => messages(embedded(resourceUri), text("Summarise it.")),
  );
}
