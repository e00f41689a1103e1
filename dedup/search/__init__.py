"""From vectors to candidates. Rows are in order of age, so "older" means "a lower row"."""
