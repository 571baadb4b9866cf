"""`minispec audit`: whether a rule or a drafter is lossless, from the exact law of the real loop."""
