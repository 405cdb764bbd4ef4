"""Other apps: taking in their MCP servers, and pointing them at hostcore."""
