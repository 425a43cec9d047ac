"""Workloads for `ccrcore.threading`."""
