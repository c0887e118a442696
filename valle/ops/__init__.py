"""What a scheduled job does, without a scheduler: workspaces, promotion and upkeep."""
