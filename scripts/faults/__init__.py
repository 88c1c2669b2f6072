"""The cases of `bad-clients`: faults of clients and of the host. Each takes a `Case`."""
