"""What the benchmarks stand on: a broker process, its clients, and a report."""
