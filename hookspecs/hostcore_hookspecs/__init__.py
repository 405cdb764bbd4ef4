"""hostcore's contract: hooks, records and errors. Plugin authors import these from `hostcore`."""

# The names that `hostcore` exports, by module. Each module is imported when a name is first used,
# since defining records costs start-up time.
EXPORTS = {
    "errors": """CloseError EnvClosedError ExtensionConflict FileError HostcoreError
        MissingExtraError NotFoundError PluginError PolicyError RefusedError ResultWithheldError
        SettingsError""",
    "hooks": "for_clients hookimpl resolve static",
    "records": "Check Events Extension Finding Folder PluginInfo Policy Service Setting Summary",
    "uses": "Activity Failure Principal Server Usage Use Uses",
    "api.agents": "Agent AgentError AgentEvent AgentMembers AgentResult AgentUsage",
    "api.forge": """Forge ForgeAuditEntry ForgedTool ForgeEffect ForgeError ForgeLimitError
        ForgeState ForgeStorageError ForgeUsage""",
    "api.frameworks": "FrameworkMembers FrameworkTools",
    "api.login": "Credentials Login LoginError LoginMembers Logout OAuthFlows",
    "api.mcp": "McpError McpLoginRequiredError McpMembers McpServer",
    "api.media": "Audio File Image",
    "api.models": """Api Connection EndpointAccess EndpointError EndpointInfo Endpoints Model
        ModelInfo ModelMembers ModelProtocol OAuth Price Provider""",
    "api.probe": "NoProbesError Probe ProbeMembers",
    "api.process": """ChildProcess Executable ExecutableNotFoundError ProcessError ProcessExit
        ProcessExitedError ProcessMembers UnsafeArgumentError""",
    "api.prompts": "Prompt PromptArgument PromptArgumentsError PromptMembers",
    "api.results": "ResultCutter",
    "api.search": "SearchMembers",
    "api.secrets": "SecretError Secrets SecretSource",
    "api.serve": """ClientCapabilityError McpApp McpCaller McpListener ServeMembers ServeSource
        ServeSupply""",
    "api.skills": "Skill SkillError SkillMembers SkillPayload",
    "api.sources": "ToolSource",
    "api.tools": """Cancellation PendingCall Question Tool ToolArgumentsError ToolCancelledError
        ToolContext ToolError ToolFailedError ToolInfo ToolMembers ToolNotFoundError
        ToolOutdatedError ToolRefusedError ToolResult ToolSessions ToolSupply ToolTimeoutError
        tool""",
    "api.trust": "ProjectRequest is_approved",
}
