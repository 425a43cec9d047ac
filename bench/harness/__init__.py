"""Defines workloads, samples them in new processes, and reports the rows."""
