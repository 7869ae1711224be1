"""`make stress`: mixed calls from many threads, while workers are killed."""
