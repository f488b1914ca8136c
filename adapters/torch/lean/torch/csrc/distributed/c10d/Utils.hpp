// Stands in for helpers that c10d includes, which need all operators and are not used here.
