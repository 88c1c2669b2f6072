"""The work of a soak. Each chore accounts for its messages and leaves nothing behind."""
