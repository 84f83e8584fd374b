"""History, repository memory, measurements and subagents as MCP tools."""
