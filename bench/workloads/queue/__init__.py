"""Workloads for `ccrcore.queue`."""
