"""The workloads of `soak`. Each checks its messages and removes what it declared."""
