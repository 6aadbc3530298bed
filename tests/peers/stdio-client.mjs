// The official client, starting a command: stdio-client.mjs TOOL COMMAND…
// Prints the names of the tools, and then the text that this one gives.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [name, command, ...args] = process.argv.slice(2);
const client = new Client({ name: "stdio-client", version: "1" });
await client.connect(new StdioClientTransport({ command, args }));
console.log((await client.listTools()).tools.map((tool) => tool.name).join(" "));
console.log((await client.callTool({ name, arguments: {} })).content[0].text);
await client.close();
