"""The `elision` command."""
