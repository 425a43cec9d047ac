"""Four C threads post words to a fifth."""

from bench.workloads.native._words import create_workload

workload = create_workload("Words between C threads, four producers", producer_count=4)
