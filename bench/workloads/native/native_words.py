"""One C thread posts words to another."""

from bench.workloads.native._words import create_workload

workload = create_workload("Words between C threads, one producer", producer_count=1)
