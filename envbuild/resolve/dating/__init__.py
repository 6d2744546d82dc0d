"""Takes packages back in time: to the profile's `as_of`, and to the day of an old pin that needs them."""
