"""Other programs' environments, behind our interface."""
