"""Workloads of the Savina actor benchmark suite."""
