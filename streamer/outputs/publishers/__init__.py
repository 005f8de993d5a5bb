"""Ways to put files in place: replaced whole, written through, appended to, as segments or as parts."""
