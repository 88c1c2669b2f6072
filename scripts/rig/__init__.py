"""What the benchmarks and trials stand on: a broker process, its clients, and a report."""
