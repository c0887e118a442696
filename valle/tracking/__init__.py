"""MLflow's runs and registry, the other trackers, and the copies of checkpoints."""
