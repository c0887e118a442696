"""The operations behind the flows, without Prefect: workspaces, promotion and cleanup."""
