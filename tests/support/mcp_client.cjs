// The official TypeScript client. It reads [server, calls] as JSON, and prints what it got.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

async function main([server, calls]) {
  const transport = server.url
    ? new StreamableHTTPClientTransport(new URL(server.url), { requestInit: { headers: server.headers } })
    : new StdioClientTransport({ ...server, env: process.env });
  const client = new Client({ name: "typescript", version: "1" });
  await client.connect(transport);
  const { resources } = await client.listResources();
  const { prompts } = await client.listPrompts();
  const { tools } = await client.listTools();
  const results = [];
  for (const [name, args] of calls) {
    results.push(await client.callTool({ name, arguments: args }).catch((error) => ({ thrown: error.message })));
  }
  await client.close();
  return { instructions: client.getInstructions(), tools, resources, prompts, results };
}

main(JSON.parse(require("fs").readFileSync(0, "utf8"))).then((got) => console.log(JSON.stringify(got)));
