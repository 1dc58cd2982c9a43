"""Graph passes, from a float graph to a quantized one."""
