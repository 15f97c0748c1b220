"""`oxcart demo`: real jobs and a real worker, on a store that is thrown away."""
