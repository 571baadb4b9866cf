"""`minispec explore`: one run of the real loop, recorded as an interactive page."""
