"""The tests that `two_sample_test` offers."""
