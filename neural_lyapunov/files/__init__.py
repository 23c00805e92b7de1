"""Reading users' text files: samples, and the parts of a problem file."""
