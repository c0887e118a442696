"""One importer for each way of laying a corpus out."""
