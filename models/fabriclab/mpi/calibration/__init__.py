"""From benchmarks to fitted costs of messages."""
