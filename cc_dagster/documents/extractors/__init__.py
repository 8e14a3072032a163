"""From the bytes of one page to its text and details. All but `names` need the extra `html`."""
