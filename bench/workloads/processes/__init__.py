"""Workloads for queues and pools between processes."""
