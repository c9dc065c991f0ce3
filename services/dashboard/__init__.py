"""The page about a run: written once as a report, or served live."""
