"""History, repository memory and subagents as MCP tools."""
