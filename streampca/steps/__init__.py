"""What is done to the values between reading and fitting. Each step has a file."""
