from tests.mcp_servers.conftest import launch

__all__ = ["launch"]
