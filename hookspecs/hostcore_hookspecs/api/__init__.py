"""The built-in plugins' Protocols and records, one module a plugin."""

EVENT_NAMES = (
    "MODELS_CHANGED",
    *(
        f"{kind}_{change}"
        for kind in ("AGENT", "TOOL", "ENDPOINT", "MCP_SERVER")
        for change in ("ADDED", "REMOVED")
    ),
)
"""The built-ins' events that `Env.EVENT` has before any Env opens."""

_COMMANDS = "connect disconnect install logs policy secrets trust uninstall update"
_PLUGINS = "activity apps config install policy search secrets telemetry trust uses"
_PROVIDERS = "azure-entra bedrock bedrock-mantle cerebras fireworks huggingface together vertex"
YIELDED_CLAIMS = {
    *(("provider", name) for name in _PROVIDERS.split()),
    *(("command", name) for name in _COMMANDS.split()),
    *(("plugin", name) for name in _PLUGINS.split()),
    *(("overview line", name) for name in ("policy", "trust")),
    *(("member", name) for name in ("langchain_tools", "openai_agents_tools", "tool_search")),
    *(("setting", key) for key in ("profiles", "tool_search.keep_listed", "tool_search.model")),
    ("setting", "secrets"),
}
"""Names that built-ins took after the first release. Another plugin that has one keeps it."""

YIELDED_SECTIONS = {("activity",), ("limits",), ("serve",), ("tool_search",)}
"""Settings that built-ins took after the first release. A user's own value there still opens."""
