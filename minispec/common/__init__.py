"""What every part of the package needs: the error that users see, and reading their files."""
