"""What trajectory reduction needs from outside: logs, models to ask, and a page to show."""
