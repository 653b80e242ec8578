"""A notebook run over a grid of parameters, and the folder of its results."""
