"""Workloads for ports, arbiters, tasks and timers."""
