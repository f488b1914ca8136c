"""Collective communications on host and CUDA memory."""
