"""What is known of each client's internals, one file for each."""
