"""`oxcart-privacy demo`, and the parts of it that the tests use too."""
