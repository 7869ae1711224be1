"""One module for each kind of source, with a function `convert`; and what they share."""
