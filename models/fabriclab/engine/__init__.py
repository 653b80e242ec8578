"""What the simulators of several families share."""
