"""Workloads for `ccrcore.futures`."""
