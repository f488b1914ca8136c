"""./dev compare --aggregate: the aggregation service."""
