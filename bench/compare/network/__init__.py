"""./dev compare --network: all-reduce on test clusters."""
