"""Generates the tables and the chart of the docs from the JSON reports."""
