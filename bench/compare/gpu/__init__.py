"""./dev compare --gpu: processes that share a GPU."""
