"""Benchmarks of ccrcore against its peers. README.md describes the method."""
