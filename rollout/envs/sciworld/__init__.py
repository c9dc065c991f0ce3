"""ScienceWorld: experiments in a simulated house."""
