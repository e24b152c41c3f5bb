"""Tables without a size, whose rows are found by raw ids. internal/keyed is their other end."""
