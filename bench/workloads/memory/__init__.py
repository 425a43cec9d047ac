"""Workloads that measure resident memory."""
