"""RDMA NICs: the cache of connection state, and the message rate that depends on it."""
