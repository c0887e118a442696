from valle.tracking.store import connect


def all_runs():
    """A client, and the experiment's runs, the newest first."""
    client, experiment = connect()
    return client, client.search_runs([experiment])
