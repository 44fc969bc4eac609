"""The steps of benches/gpu-check."""
