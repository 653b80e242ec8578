"""Congestion control in lossless Ethernet: how soon news of a queue reaches the sender, and what that is worth.

There are three models: `FlowJoin`, `Incast` and `FatTreeFlows`. base.py has the parameters that they share, and
inputs/schemes.py has the control laws, which the prediction's fluid model and the packet simulator both run.
"""
