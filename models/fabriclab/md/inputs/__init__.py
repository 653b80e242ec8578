"""What both the formulas and the simulator take: the phases of a step, and the messages that real codes send."""
