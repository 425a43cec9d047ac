"""One workload per file, in a subpackage per layer. The file name is the row name."""
