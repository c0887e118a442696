"""Measurements that take too long to be tests. Run one with `make bench B=NAME`."""
