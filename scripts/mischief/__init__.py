"""What unruly clients and hosts do to a broker. Each case is given a `Scene`."""
