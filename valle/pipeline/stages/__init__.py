"""One module for each DVC stage. The fingerprint hashes what each imports."""
