"""What is printed and written for each picture or frame."""
