"""What runs where. Start with `controller`."""
