"""The growth group: the cost of each operation at N and at 10 N."""
