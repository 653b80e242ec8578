"""The textbook queue, on which the other families' reasoning rests."""
