"""`minispec audit`: whether a rule or a drafter is lossless, from the exact distribution of the real loop."""
