"""Workloads for `ccrcore.durable`, on SQLite and on RabbitMQ."""
