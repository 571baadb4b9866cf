"""An EAGLE-3 head: a drafter of one layer that reads the target's hidden states, and its training."""
