"""The race against other job systems. See README.md in this directory."""
