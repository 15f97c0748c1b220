"""Code that runs in a contender's own environment, so it imports little beyond that contender."""
