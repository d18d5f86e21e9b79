"""What pages share: their frame, palette and figures. `page` imports no array library."""
