"""`oxcart-cleanup demo`: a whole run on made-up data."""
