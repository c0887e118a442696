"""Making a project folder, and running the demo in one."""
