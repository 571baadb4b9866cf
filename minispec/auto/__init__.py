"""`--drafter auto`: trees of guesses, planned by cost, checked by coupled sampling."""
