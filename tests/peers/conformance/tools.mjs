// The fixture's tools that answer without asking the client for anything.
import { setTimeout as sleep } from "node:timers/promises";
import { fromJsonSchema } from "@modelcontextprotocol/server";
import { z } from "zod";
import { audio, embedded, image, reply, text } from "./content.mjs";

// Some clients drop notifications that arrive in the same read as the result.
const STEP_MS = 50;

const FIXED_RESULTS = {
  test_simple_text: reply(text("plain text")),
  test_image_content: reply(image),
  test_audio_content: reply(audio),
  test_embedded_resource: reply(embedded("test://embedded-resource")),
  test_multiple_content_types: reply(text("a mix"), image, embedded("test://mixed")),
  test_error_handling: { ...reply(text("failed on purpose")), isError: true },
};

const string = { type: "string" };

// The suite looks for each of these keywords in the listing.
const CONTACT = fromJsonSchema({
  $schema: "https://json-schema.org/draft/2020-12/schema",
  type: "object",
  $defs: {
    address: {
      $anchor: "addressDef",
      type: "object",
      properties: { street: string, city: string },
    },
  },
  properties: {
    name: string,
    address: { $ref: "#/$defs/address" },
    contactMethod: { ...string, enum: ["phone", "email"] },
    phone: string,
    email: string,
  },
  allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
  if: { properties: { contactMethod: { const: "phone" } }, required: ["contactMethod"] },
  then: { required: ["phone"] },
  else: { required: ["email"] },
  additionalProperties: false,
});

async function log({ mcpReq }) {
  for (const step of ["first", "second", "third"]) {
    await mcpReq.log("info", `${step} step`);
    await sleep(STEP_MS);
  }
  return reply(text("logged"));
}

async function reportProgress({ mcpReq }) {
  const progressToken = mcpReq._meta?.progressToken;
  for (const progress of [0, 50, 100]) {
    if (progressToken !== undefined) {
      const params = { progressToken, progress, total: 100 };
      await mcpReq.notify({ method: "notifications/progress", params });
    }
    await sleep(STEP_MS);
  }
  return reply(text("finished"));
}

export function addTools(server) {
  for (const [name, result] of Object.entries(FIXED_RESULTS)) {
    server.registerTool(name, { description: "Returns a fixed result." }, () => result);
  }

  for (const name of ["test_tool_with_logging", "test_logging_tool"]) {
    server.registerTool(name, { description: "Logs three messages." }, log);
  }

  server.registerTool(
    "test_tool_with_progress",
    { description: "Reports progress three times." },
    reportProgress,
  );

  server.registerTool(
    "json_schema_2020_12_tool",
    { description: "Returns the contact.", inputSchema: CONTACT },
    (contact) => reply(text(JSON.stringify(contact))),
  );

  server.registerTool(
    "test_mirrored_header",
    {
      description: "Returns the region, which 2026-07-28 also sends as Mcp-Param-Region.",
      inputSchema: z.object({ region: z.string().meta({ "x-mcp-header": "Region" }) }),
    },
    ({ region }) => reply(text(region)),
  );
}
