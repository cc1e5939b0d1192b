"""Passing over a test's asserts on the values that a virtual GPU has made up."""
