// The fixture's resources.
import { ResourceTemplate } from "@modelcontextprotocol/server";
import { PNG } from "./content.mjs";

const FIXED = {
  "static-text": { mimeType: "text/plain", text: "plain text" },
  "static-binary": { mimeType: "image/png", blob: PNG },
  "watched-resource": { mimeType: "text/plain", text: "never changes" },
};

export function addResources(server) {
  for (const [name, body] of Object.entries(FIXED)) {
    const uri = `test://${name}`;
    const listing = { description: "Fixed content.", mimeType: body.mimeType };
    server.registerResource(name, uri, listing, () => ({ contents: [{ uri, ...body }] }));
  }

  const mimeType = "application/json";
  server.registerResource(
    "template",
    new ResourceTemplate("test://template/{id}/data", { list: undefined }),
    { description: "Repeats the id.", mimeType },
    (uri, { id }) => ({ contents: [{ uri: uri.href, mimeType, text: JSON.stringify({ id }) }] }),
  );
}
