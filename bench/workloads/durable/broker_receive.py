"""Receive and acknowledge a backlog on RabbitMQ, one message at a time."""

from bench.workloads.durable._broker import consume_with_pika, create_workload, receive_singly

workload = create_workload("RabbitMQ, receive", 30_000)
workload.add_implementation("ccrcore")(receive_singly)
workload.add_implementation("threading", library="pika")(consume_with_pika)
