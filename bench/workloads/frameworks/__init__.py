"""Workloads for `ccrcore.workers` and `ccrcore.service`."""
