"""Exact nearest neighbours: by screening, by a k-d tree, and among sparse rows."""
