"""What a pass can compute."""
