"""Workloads for `ccrcore.native`."""
