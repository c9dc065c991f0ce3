"""Hosts environments, keeps a bad one from harming the run, and serves them over gRPC."""
