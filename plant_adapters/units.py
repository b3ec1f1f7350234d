"""Units that plants, commands and reports share."""

DAY_S = 86_400.0
