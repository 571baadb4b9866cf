"""A regular package, so that an installed one named `tests`, as in Colab, can't take its place."""
