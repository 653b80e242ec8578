"""Congestion control in lossless Ethernet: how soon news of a queue reaches the sender, and what that is worth."""
