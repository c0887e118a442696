"""The HDF5 dataset, and the batches drawn from it."""
