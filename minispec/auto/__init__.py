"""The fastest method that we know: trees of guesses, planned by cost, checked by coupled sampling."""
