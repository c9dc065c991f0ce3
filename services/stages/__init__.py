"""What the commands that run roles do, apart from their arguments and their text."""
