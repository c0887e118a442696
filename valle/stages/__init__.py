"""One module per DVC stage: params in, files out."""
