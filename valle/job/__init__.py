"""The processes of one training: starting them, keeping them in step, and stopping them."""
